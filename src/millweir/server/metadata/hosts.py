"""Host ids: which brokers share a host, and so can lose power together.

A host id is `NAME` or `NAME/BOOT`, where BOOT stands for the kernel's boot id. Containers on one
machine differ in the name, and a machine differs from its former self in the boot, so two ids
that agree in either part are one host. That errs towards an fsync too many.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache

_BOOT_DIGITS = 12
_WITH_BOOT = re.compile(rf"(.*)/([0-9a-f]{{{_BOOT_DIGITS}}})")
_UNKNOWN_BOOT = "0" * _BOOT_DIGITS


def host_id(name: str, boot_id: str | None) -> str:
    """Nodes that can't learn their boot id may all be on one machine, and count so."""
    return f"{name}/{boot_id.replace('-', '')[:_BOOT_DIGITS] if boot_id else _UNKNOWN_BOOT}"


def same_boot(one: str, other: str) -> bool:
    """Whether both are known to be from one run of one kernel, with no power loss between."""
    boot = _parts(one)[1]
    return boot not in (None, _UNKNOWN_BOOT) and boot == _parts(other)[1]


@lru_cache(maxsize=4096)
def same_host(one: str, other: str) -> bool:
    (name, boot), (other_name, other_boot) = _parts(one), _parts(other)
    return name == other_name or (boot is not None and boot == other_boot)


def count_hosts(host_ids: Iterable[str]) -> int:
    """Ids that are linked through a third count as one."""
    left, count = set(host_ids), 0
    while left:
        count, linked = count + 1, [left.pop()]
        while linked and left:
            one = linked.pop()
            found = {other for other in left if same_host(one, other)}
            left -= found
            linked += found
    return count


def _parts(text: str) -> tuple[str, str | None]:
    found = _WITH_BOOT.fullmatch(text)
    return (found[1], found[2]) if found else (text, None)
