from typing import Any

from cython import pointer

SA_SIGINFO: int

class siginfo_t: ...

class sigaction_t:
    sa_handler: object
    sa_sigaction: object
    sa_flags: int

def sigaction(number: int, action: pointer[Any], replaced: pointer[Any]) -> int: ...
