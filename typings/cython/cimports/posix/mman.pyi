MAP_ANON: int
MAP_FIXED: int
MAP_PRIVATE: int
PROT_READ: int

def mmap(start: object, length: int, access: int, flags: int, file: int, offset: int) -> object: ...
