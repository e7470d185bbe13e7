"""Keeps the process alive when a memory-mapped file is truncated or becomes unreadable.

Reading such a mapping raises SIGBUS. Inside a guarded range, the handler maps zeros over the range
and counts the fault, so the reader continues and then discards its result. Wayland's `wl_shm`
protects itself in the same way. Any other SIGBUS goes to the previous handler.
"""

import cython
from cython import NULL, address, cast, cfunc, declare, exceptval, nogil, pointer
from cython import Py_ssize_t as ssize_t
from cython.cimports.libc.signal import SIG_DFL, SIGBUS
from cython.cimports.libc.string import memset
from cython.cimports.posix.mman import MAP_ANON, MAP_FIXED, MAP_PRIVATE, PROT_READ, mmap
from cython.cimports.posix.signal import SA_SIGINFO, sigaction, sigaction_t, siginfo_t

from foldstat.core.array_types import ConstBytes, SizeArray

SLOT_COUNT = declare(cython.const[ssize_t], 4096)
range_starts = declare(SizeArray[4096])
range_lengths = declare(SizeArray[4096])  # 0 in a free slot.
fault_count = declare(ssize_t, 0)
previous_action = declare(sigaction_t)


@cfunc
@nogil
@exceptval(check=False)
def handle_bus_error(number: cython.int, info: pointer[siginfo_t], _: cython.p_void) -> cython.void:
    """Map zeros over the guarded range that faulted. On return, the instruction is retried."""
    global fault_count
    slot: ssize_t
    for slot in range(SLOT_COUNT):
        if 0 <= cast(ssize_t, info.si_addr) - range_starts[slot] < range_lengths[slot]:
            start: cython.p_void = cast(cython.p_void, range_starts[slot])
            flags: cython.int = MAP_ANON | MAP_FIXED | MAP_PRIVATE
            if mmap(start, range_lengths[slot], PROT_READ, flags, -1, 0) == start:
                fault_count += 1
                return
    sigaction(number, address(previous_action), NULL)
    previous_action.sa_handler = SIG_DFL  # In case that handler passes the signal back.


def install_handler() -> None:
    """Install the handler, unless it is the current one."""
    global previous_action
    action = declare(sigaction_t)
    old_action = declare(sigaction_t)
    memset(address(action), 0, cython.sizeof(action))
    action.sa_sigaction = handle_bus_error
    action.sa_flags = SA_SIGINFO
    sigaction(SIGBUS, address(action), address(old_action))
    if old_action.sa_sigaction != action.sa_sigaction:
        previous_action = old_action


def guard_mapping(mapping: ConstBytes) -> int:
    """Guard an entire, non-empty mapping. Return the slot to release before it is unmapped.

    Raises MemoryError if all SLOT_COUNT slots are in use.
    """
    install_handler()
    slot: ssize_t
    for slot in range(SLOT_COUNT):
        if not range_lengths[slot]:
            range_starts[slot] = cast(ssize_t, address(mapping[0]))
            range_lengths[slot] = mapping.shape[0]
            return slot
    raise MemoryError(f"more than {SLOT_COUNT} ranges of files are mapped at once")


def release_slot(slot: ssize_t) -> None:
    range_lengths[slot] = 0


def get_fault_count() -> int:
    """Return how often a guarded range of this process has been replaced by zeros."""
    return fault_count
