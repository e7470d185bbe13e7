SIG_DFL: object
SIGBUS: int
