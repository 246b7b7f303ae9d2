"""What a share partition reads: its log's batches, and its group's settings."""

from __future__ import annotations

from typing import NamedTuple, TypeVar

from millweir.records.batch import headers
from millweir.records.chunks import Bytes
from millweir.records.lost import is_stand_in
from millweir.server.log.queries import AbortedBetween
from millweir.server.metadata.settings import GroupSetting
from millweir.server.node.environment import Environment

T = TypeVar("T")


class ShareBatch(NamedTuple):
    first: int
    last: int
    data: memoryview


def group_setting(env: Environment, group_id: str, setting: GroupSetting[T]) -> T:
    return env.settings.for_group(setting, env.image.group_configs.get(group_id))


def deliverable_batches(
    data: Bytes, aborted_between: AbortedBetween | None
) -> tuple[list[ShareBatch], list[range], int]:
    """The batches in `data` with records for workers, the lost offsets, and the last of all.

    Without `aborted_between`, aborted records are for workers too.
    """
    found = list(headers(data))
    last = found[-1][1].last_offset
    aborted: dict[int, list[range]] = {}
    if aborted_between and any(header.is_transactional for _, header in found):
        for producer_id, first, marker in aborted_between(found[0][1].base_offset, last + 1):
            aborted.setdefault(producer_id, []).append(range(first, marker))
    view = memoryview(data)
    batches = [
        ShareBatch(header.base_offset, header.last_offset, view[position : position + header.size])
        for position, header in found
        if header.count
        and not header.is_control
        and not any(header.base_offset in span for span in aborted.get(header.producer_id, ()))
    ]
    lost = [range(h.base_offset, h.last_offset + 1) for _, h in found if is_stand_in(h)]
    return batches, lost, last
