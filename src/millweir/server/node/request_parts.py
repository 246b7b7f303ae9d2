"""Cuts a large request into small ones of the same API, and joins their responses into one.

This fits an API whose elements are answered each for itself. Every part is authorized and handled
like any request, so neither the rule nor the handler need know.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from msgspec.structs import astuple, replace

from millweir.protocol.fields import Struct

MAX_PART_ELEMENTS = 500
MAX_PART_TEXT = 64 << 10
"""Text is costly: finding a key's coordinator takes a turn of a Python loop for each character."""
_TEXT_PER_ELEMENT = MAX_PART_TEXT // MAX_PART_ELEMENTS
_BYTES_PER_ELEMENT = 8 << 10


class Parts:
    """`arrays` names those to cut in the request and to join in the response, at any depth.

    A struct of the request may have elements in only one of them. All other fields are repeated
    in every part, and taken from the first response. With `distinct`, an element that repeats an
    earlier one of the first array is dropped.
    """

    def __init__(
        self,
        *arrays: str,
        size: int = MAX_PART_ELEMENTS,
        distinct: bool = False,
        has_records: bool = False,
    ) -> None:
        self.size = size
        """The elements in a part, where long text and records count as several."""
        self.has_records = has_records
        self._arrays = arrays
        self._is_distinct = distinct

    def cut(self, request: Any) -> list[Any]:
        """Runs on a thread. A subclass may first do what needs the whole request."""
        if self._is_distinct and (asked := getattr(request, self._arrays[0])):
            unique = {astuple(each) if isinstance(each, Struct) else each: each for each in asked}
            setattr(request, self._arrays[0], list(unique.values()))
        return [part for part, _ in self._cut(request)]

    def join(self, response: Any, more: Any) -> None:
        """Add the next part's response. What was cut in two, such as a topic, becomes one again."""
        for name in self._arrays:
            if added := getattr(more, name, None):
                present = getattr(response, name) or []
                if present and self._is_continued(present[-1], added[0]):
                    self.join(present[-1], added[0])
                    added = added[1:]
                present += added
                setattr(response, name, present)

    def _cut(self, value: Any) -> Iterator[tuple[Any, int]]:
        name = next((name for name in self._arrays if getattr(value, name, None)), None)
        if name is None:
            yield value, _weight(value)
            return
        elements: list[Any] = []
        total, is_cut = 0, False
        own = (
            1 + sum(len(each) for each in astuple(value) if type(each) is str) // _TEXT_PER_ELEMENT
        )
        for element in getattr(value, name):
            for piece, weight in self._cut(element) if type(element) is not int else [(element, 1)]:
                if elements and total + weight > self.size:
                    yield replace(value, **{name: elements}), total + own
                    elements, total, is_cut = [], 0, True
                elements.append(piece)
                total += weight
        yield replace(value, **{name: elements}) if is_cut else value, total + own

    def _is_continued(self, last: Any, first: Any) -> bool:
        fields = getattr(last, "__struct_fields__", ())
        others = [name for name in fields if name not in self._arrays]
        return len(others) < len(fields) and all(
            getattr(last, name) == getattr(first, name) for name in others
        )


def _weight(element: Any) -> int:
    weight = 1
    for value in astuple(element) if isinstance(element, Struct) else (element,):
        if type(value) is list:
            weight += sum(map(_weight, value))
        elif type(value) is str:
            weight += len(value) // _TEXT_PER_ELEMENT
        elif isinstance(value, bytes | memoryview):
            weight += len(value) // _BYTES_PER_ELEMENT
    return weight
