"""Whom a report is for. Reports are built for one viewer, so what is hidden never enters them."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple


class Viewer(NamedTuple):
    """Each says whether the viewer may know of the one with that name."""

    sees_topic: Callable[[str], bool]
    sees_group: Callable[[str], bool]


SUPER_USER = Viewer(lambda _: True, lambda _: True)
