"""The broker's assignors. Each gives every partition to exactly one subscriber of its topic."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from millweir.server.groups.consumer.member_assignment import Slot

Shares: TypeAlias = dict[str, list[Slot]]

MAX_BALANCING_PASSES = 16


class Subscriber(NamedTuple):
    member_id: str
    instance_id: str | None
    topics: frozenset[bytes]
    previous: Sequence[Slot] = ()


def assign_range(members: Sequence[Subscriber], sizes: Mapping[bytes, int]) -> Shares:
    """Consecutive partitions of each topic, so that topics of one size are split alike."""
    # By instance id, so that a static member that restarts gets the same range.
    ordered = sorted(
        members, key=lambda member: (member.instance_id is None, member.instance_id, member[0])
    )
    shares: Shares = {member.member_id: [] for member in members}
    for topic, readers in _readers(ordered).items():
        each, extra = divmod(sizes[topic], len(readers))
        end = 0
        for place, member_id in enumerate(readers):
            start, end = end, end + each + (place < extra)
            shares[member_id] += [(topic, index) for index in range(start, end)]
    return shares


def assign_uniform(members: Sequence[Subscriber], sizes: Mapping[bytes, int]) -> Shares:
    """Shares as equal as the subscriptions allow, moving few partitions."""
    members = sorted(members, key=lambda member: member.member_id)
    readers = _readers(members)
    free = {(topic, index): None for topic in readers for index in range(sizes[topic])}
    shares: Shares = {member.member_id: [] for member in members}
    for member in members:
        for slot in member.previous:
            if slot[0] in member.topics and slot in free:
                del free[slot]
                shares[member.member_id].append(slot)
    if len({member.topics for member in members}) == 1:
        _fill_quotas(shares, list(free))
    else:
        _place(shares, readers, list(free))
        for _ in range(MAX_BALANCING_PASSES):
            if not _balance(shares, readers):
                break
    return shares


def _readers(members: Sequence[Subscriber]) -> dict[bytes, list[str]]:
    readers: dict[bytes, list[str]] = {}
    for member in members:
        for topic in member.topics:
            readers.setdefault(topic, []).append(member.member_id)
    return dict(sorted(readers.items()))


def _index_first(slot: Slot) -> tuple[int, bytes]:
    return slot[1], slot[0]


def _fill_quotas(shares: Shares, free: list[Slot]) -> None:
    """When all read the same topics, shares differ by at most one, after the fewest moves."""
    each, extra = divmod(len(free) + sum(map(len, shares.values())), len(shares))
    largest_first = sorted(shares.values(), key=len, reverse=True)
    quotas = [(share, each + (place < extra)) for place, share in enumerate(largest_first)]
    for share, quota in quotas:
        # Taking and giving by index spreads each topic over the members.
        share.sort(key=_index_first)
        free += share[quota:]
        del share[quota:]
    free.sort(key=_index_first, reverse=True)
    for share, quota in quotas:
        share += [free.pop() for _ in range(quota - len(share))]


def _place(shares: Shares, readers: Mapping[bytes, list[str]], free: list[Slot]) -> None:
    """Give each free partition to its least loaded reader, topics with the fewest readers first."""
    by_topic: dict[bytes, list[Slot]] = {}
    for slot in free:
        by_topic.setdefault(slot[0], []).append(slot)
    for topic in sorted(by_topic, key=lambda topic: len(readers[topic])):
        lightest = sorted((len(shares[member_id]), member_id) for member_id in readers[topic])
        for slot in by_topic[topic]:
            load, member_id = lightest[0]
            shares[member_id].append(slot)
            heapq.heapreplace(lightest, (load + 1, member_id))


def _balance(shares: Shares, readers: Mapping[bytes, list[str]]) -> bool:
    """Move partitions to readers that have at least two fewer. Returns whether any moved."""
    loads = {member_id: len(share) for member_id, share in shares.items()}
    holders: dict[bytes, dict[str, list[Slot]]] = {topic: {} for topic in readers}
    for member_id, share in shares.items():
        for slot in share:
            holders[slot[0]].setdefault(member_id, []).append(slot)
        share.clear()
    moved = False
    for topic, held in holders.items():
        moved |= _balance_topic(held, readers[topic], loads)
        for member_id, slots in held.items():
            shares[member_id] += slots
    return moved


def _balance_topic(held: Shares, readers: list[str], loads: dict[str, int]) -> bool:
    # Givers only fall and takers only rise until they meet, so neither heap's top goes stale.
    lightest = sorted((loads[member_id], member_id) for member_id in readers)
    heaviest = sorted((-loads[member_id], member_id) for member_id in held)
    moved = False
    while heaviest and loads[giver := heaviest[0][1]] > loads[taker := lightest[0][1]] + 1:
        held.setdefault(taker, []).append(held[giver].pop())
        loads[giver] -= 1
        loads[taker] += 1
        heapq.heapreplace(lightest, (loads[taker], taker))
        heapq.heappop(heaviest)
        if held[giver]:
            heapq.heappush(heaviest, (-loads[giver], giver))
        moved = True
    return moved


ASSIGNORS: dict[str, Callable[[Sequence[Subscriber], Mapping[bytes, int]], Shares]] = {
    "uniform": assign_uniform,
    "range": assign_range,
}
