"""Protobuf's wire format: a field is a tag, which holds its number and wire type, and a value."""

from __future__ import annotations

from typing import TYPE_CHECKING

from millweir.native import uncompiled as cython
from millweir.native.builder import Misfit

if not TYPE_CHECKING and cython.compiled:
    import cython
if not cython.compiled:
    from millweir.native.builder import Bytes
    from millweir.native.protobuf_steps import Wire
    from millweir.native.types import I64, U64, Input


class WireReader(Bytes):
    """No method moves `position` past the `end` that it is given."""

    def __init__(self, data: Input) -> None:
        self.data = data
        self.position = 0

    def varint(self, end: I64) -> U64:
        first: U64
        if self.position < end:
            first = self.data[self.position]
            if first < 0x80:
                self.position += 1
                return first
        return self.long_varint(end)

    def long_varint(self, end: I64) -> U64:
        at: I64 = self.position
        bits: U64 = 0
        shift: I64 = 0
        byte: U64 = 0x80
        while byte >= 0x80:
            if at >= end:
                raise Misfit("is cut short")
            byte = self.data[at]
            if shift == 63 and byte > 1:
                raise Misfit("has a number of over 64 bits")
            bits |= (byte & 0x7F) << shift
            shift += 7
            at += 1
        self.position = at
        return bits

    def int64(self, end: I64) -> I64:
        bits: U64 = self.varint(end)
        ones: U64 = 0xFFFFFFFFFFFFFFFF
        magnitude: I64 = bits ^ ones if bits >> 63 else bits
        return ~magnitude if bits >> 63 else magnitude

    def tag(self, end: I64) -> I64:
        bits: U64 = self.varint(end)
        if bits < 8 or bits >> 32:
            raise Misfit("has bytes that are no Protobuf field")
        return bits

    def number(self, wire: I64, end: I64) -> U64:
        """The bits of a varint, or of a fixed value."""
        if wire == Wire.VARINT:
            return self.varint(end)
        size: I64 = 8 if wire == Wire.FIXED64 else 4
        bits: U64 = 0
        at: I64
        if size > end - self.position:
            raise Misfit("is cut short")
        for at in range(size - 1, -1, -1):
            bits = bits << 8 | self.data[self.position + at]
        self.position += size
        return bits

    def sized(self, end: I64) -> I64:
        """Reads a length, and returns where that many bytes end."""
        size: U64 = self.varint(end)
        left: U64 = end - self.position
        if size > left:
            raise Misfit("is cut short")
        return self.position + size

    def skip(self, tag: I64, end: I64, depth: I64) -> I64:
        """Passes over the tag's value. Returns where it ends: for a group, before its last tag."""
        wire: I64 = tag & 7
        last: I64
        inner: I64
        if wire == Wire.SIZED:
            self.position = self.sized(end)
        elif wire == Wire.GROUP:
            if depth >= 100:
                raise Misfit("has groups nested more than 100 deep")
            while True:
                last = self.position
                inner = self.tag(end)
                if inner == tag + 1:
                    return last
                self.skip(inner, end, depth + 1)
        elif wire in (Wire.VARINT, Wire.FIXED64, Wire.FIXED32):
            self.number(wire, end)
        else:
            raise Misfit("has bytes that are no Protobuf field")
        return self.position
