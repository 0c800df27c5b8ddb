"""The C library's allocator, set for a process that runs for months."""

import ctypes
from contextlib import suppress

_M_ARENA_MAX = -8  # from malloc.h


def use_one_arena() -> None:
    """Have all threads allocate from one heap. Call it before the first thread starts.

    glibc gives threads that run at once an arena each, and what is free in one is of no use to
    another. A `ThreadPool`'s short-lived threads take them in any order, so in time every arena
    grows to fit the largest call.
    """
    with suppress(AttributeError):  # musl has neither arenas nor mallopt
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
