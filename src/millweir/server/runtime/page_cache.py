"""Asks the kernel what can be read without waiting for the disk. Where it can't tell, all can."""

import ctypes
import mmap
import os
import sys
import threading
from ctypes import c_int, c_long, c_size_t, c_void_p

_NOWAIT: int = getattr(os, "RWF_NOWAIT", 0)
_CAN_MAP = sys.platform == "linux" and ctypes.sizeof(c_long) == 8  # an off_t is then a long
_MAX_COPIED_TWICE = 64 << 10  # beyond it, asking about each page costs less
_MAP_FAILED = c_void_p(-1).value
_scratch = threading.local()

if _CAN_MAP:
    # These never wait for a file's pages, so they keep the GIL.
    _libc = ctypes.PyDLL(None)
    _libc.mmap.restype = c_void_p
    _libc.mmap.argtypes = (c_void_p, c_size_t, c_int, c_int, c_int, c_long)
    _libc.mincore.argtypes = (c_void_p, c_size_t, c_void_p)
    _libc.munmap.argtypes = (c_void_p, c_size_t)


def read_if_cached(fileno: int, position: int, size: int) -> bytes | None:
    """A range that the file is known to hold."""
    if size > _MAX_COPIED_TWICE:
        return os.pread(fileno, size, position) if is_cached(fileno, position, size) else None
    if _NOWAIT:
        buffer = bytearray(size)
        try:
            return bytes(buffer) if os.preadv(fileno, [buffer], position, _NOWAIT) == size else None
        except BlockingIOError:
            return None
        except OSError:  # this file system can't tell
            pass
    return os.pread(fileno, size, position)


def peek_if_cached(fileno: int, position: int, size: int) -> memoryview | None:
    """As `read_if_cached`, into a reused buffer: a new one costs a fault for each of its pages."""
    if len(getattr(_scratch, "buffer", b"")) <= size:
        _scratch.buffer = memoryview(bytearray(size + 1))
    buffer: memoryview = _scratch.buffer[:size]
    if _NOWAIT:
        try:
            return buffer if os.preadv(fileno, [buffer], position, _NOWAIT) == size else None
        except BlockingIOError:
            return None
        except OSError:  # this file system can't tell
            pass
    if not is_cached(fileno, position, size):
        return None
    return buffer[: os.preadv(fileno, [buffer], position)]


def is_cached(fileno: int, position: int, size: int) -> bool:
    """Looks at every page: finding a range's batches brings in its two ends, and only those."""
    if not _CAN_MAP:
        return True
    before = position % mmap.PAGESIZE
    length = before + size
    address = _libc.mmap(None, length, mmap.PROT_READ, mmap.MAP_SHARED, fileno, position - before)
    if address == _MAP_FAILED:
        return True
    pages = ctypes.create_string_buffer(-(-length // mmap.PAGESIZE))
    failed = _libc.mincore(address, length, pages)
    _libc.munmap(address, length)
    return bool(failed) or 0 not in pages.raw
