"""Server-side assignors. Each gives every partition to exactly one subscriber of its topic."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from millweir.server.metadata.image import PartitionKey

Targets: TypeAlias = dict[str, list[PartitionKey]]

MAX_BALANCING_PASSES = 16


class Subscriber(NamedTuple):
    member_id: str
    instance_id: str | None
    topics: frozenset[bytes]
    previous: Sequence[PartitionKey] = ()


def assign_range(members: Sequence[Subscriber], sizes: Mapping[bytes, int]) -> Targets:
    """Consecutive partitions of each topic, so that topics of one size are split alike."""
    # By instance id, so that a static member that restarts gets the same range.
    ordered = sorted(
        members, key=lambda member: (member.instance_id is None, member.instance_id, member[0])
    )
    targets: Targets = {member.member_id: [] for member in members}
    for topic, subscribers in _subscribers(ordered).items():
        each, extra = divmod(sizes[topic], len(subscribers))
        end = 0
        for place, member_id in enumerate(subscribers):
            start, end = end, end + each + (place < extra)
            targets[member_id] += [(topic, index) for index in range(start, end)]
    return targets


def assign_uniform(members: Sequence[Subscriber], sizes: Mapping[bytes, int]) -> Targets:
    """Targets as equal as the subscriptions allow, moving few partitions."""
    members = sorted(members, key=lambda member: member.member_id)
    subscribers = _subscribers(members)
    free = {(topic, index): None for topic in subscribers for index in range(sizes[topic])}
    targets: Targets = {member.member_id: [] for member in members}
    for member in members:
        for partition in member.previous:
            if partition[0] in member.topics and partition in free:
                del free[partition]
                targets[member.member_id].append(partition)
    if len({member.topics for member in members}) == 1:
        _fill_quotas(targets, list(free))
    else:
        _place(targets, subscribers, list(free))
        for _ in range(MAX_BALANCING_PASSES):
            if not _balance(targets, subscribers):
                break
    return targets


def _subscribers(members: Sequence[Subscriber]) -> dict[bytes, list[str]]:
    subscribers: dict[bytes, list[str]] = {}
    for member in members:
        for topic in member.topics:
            subscribers.setdefault(topic, []).append(member.member_id)
    return dict(sorted(subscribers.items()))


def _index_first(partition: PartitionKey) -> tuple[int, bytes]:
    return partition[1], partition[0]


def _fill_quotas(targets: Targets, free: list[PartitionKey]) -> None:
    """When all read the same topics, targets differ by at most one, after the fewest moves."""
    each, extra = divmod(len(free) + sum(map(len, targets.values())), len(targets))
    largest_first = sorted(targets.values(), key=len, reverse=True)
    quotas = [(target, each + (place < extra)) for place, target in enumerate(largest_first)]
    for target, quota in quotas:
        # Taking and giving by index spreads each topic over the members.
        target.sort(key=_index_first)
        free += target[quota:]
        del target[quota:]
    free.sort(key=_index_first, reverse=True)
    for target, quota in quotas:
        target += [free.pop() for _ in range(quota - len(target))]


def _place(
    targets: Targets, subscribers: Mapping[bytes, list[str]], free: list[PartitionKey]
) -> None:
    """Give each free partition to its least loaded subscriber, least subscribed topics first."""
    by_topic: dict[bytes, list[PartitionKey]] = {}
    for partition in free:
        by_topic.setdefault(partition[0], []).append(partition)
    for topic in sorted(by_topic, key=lambda topic: len(subscribers[topic])):
        lightest = sorted((len(targets[member_id]), member_id) for member_id in subscribers[topic])
        for partition in by_topic[topic]:
            load, member_id = lightest[0]
            targets[member_id].append(partition)
            heapq.heapreplace(lightest, (load + 1, member_id))


def _balance(targets: Targets, subscribers: Mapping[bytes, list[str]]) -> bool:
    """Move partitions to subscribers that have at least two fewer. Returns whether any moved."""
    loads = {member_id: len(target) for member_id, target in targets.items()}
    owners: dict[bytes, dict[str, list[PartitionKey]]] = {topic: {} for topic in subscribers}
    for member_id, target in targets.items():
        for partition in target:
            owners[partition[0]].setdefault(member_id, []).append(partition)
        target.clear()
    moved = False
    for topic, held in owners.items():
        moved |= _balance_topic(held, subscribers[topic], loads)
        for member_id, partitions in held.items():
            targets[member_id] += partitions
    return moved


def _balance_topic(held: Targets, subscribers: list[str], loads: dict[str, int]) -> bool:
    # Givers only fall and takers only rise until they meet, so neither heap's top goes stale.
    lightest = sorted((loads[member_id], member_id) for member_id in subscribers)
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


ASSIGNORS: dict[str, Callable[[Sequence[Subscriber], Mapping[bytes, int]], Targets]] = {
    "uniform": assign_uniform,
    "range": assign_range,
}
