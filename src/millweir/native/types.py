"""The types of the native core as Python and mypy see them. `types.pxd` has their C meaning."""

from typing import TypeAlias

I64: TypeAlias = int
U64: TypeAlias = int
Flag: TypeAlias = bool
Input: TypeAlias = bytes | bytearray | memoryview
Output: TypeAlias = bytearray | memoryview
Numbers: TypeAlias = memoryview
"""Signed 64-bit integers: a memoryview cast to "q"."""
NumbersOut: TypeAlias = memoryview
Words: TypeAlias = memoryview
"""Unsigned 64-bit integers: a memoryview cast to "Q"."""
