"""The broker's assignors."""

from hypothesis import given, settings
from hypothesis import strategies as st

from millweir.server.groups.consumer.assignors import Subscriber, assign_range, assign_uniform

TOPICS = [bytes([number]) for number in range(5)]
topic_sizes = st.fixed_dictionaries({topic: st.integers(1, 12) for topic in TOPICS})
subscriptions = st.lists(st.frozensets(st.sampled_from(TOPICS)), min_size=1, max_size=8)
quick = settings(max_examples=150, deadline=None, derandomize=True)


def members_of(topics_of_each, previous=None):
    return [
        Subscriber(f"m{number}", None, topics, (previous or {}).get(f"m{number}", ()))
        for number, topics in enumerate(topics_of_each)
    ]


def assert_complete(members, sizes, shares):
    wanted = {topic for member in members for topic in member.topics}
    assert sorted(slot for share in shares.values() for slot in share) == sorted(
        (topic, index) for topic in wanted for index in range(sizes[topic])
    )
    for member in members:
        assert {topic for topic, _ in shares[member.member_id]} <= member.topics


@quick
@given(topic_sizes, subscriptions, subscriptions)
def test_uniform_leaves_no_move_that_would_even_the_shares(sizes, before, after):
    members = members_of(after, assign_uniform(members_of(before), sizes))
    shares = assign_uniform(members, sizes)
    assert_complete(members, sizes, shares)
    for taker in members:
        for share in shares.values():
            if any(topic in taker.topics for topic, _ in share):
                assert len(share) <= len(shares[taker.member_id]) + 1


@quick
@given(topic_sizes, subscriptions)
def test_uniform_moves_nothing_when_nothing_changed(sizes, topics):
    first = assign_uniform(members_of(topics), sizes)
    second = assign_uniform(members_of(topics, first), sizes)
    assert {who: set(share) for who, share in second.items()} == {
        who: set(share) for who, share in first.items()
    }


@quick
@given(topic_sizes, st.integers(1, 8))
def test_uniform_moves_only_the_share_of_a_member_that_comes_or_goes(sizes, count):
    everything = frozenset(TOPICS)
    few = assign_uniform(members_of([everything] * count), sizes)
    more = assign_uniform(members_of([everything] * (count + 1), few), sizes)
    again = assign_uniform(members_of([everything] * count, more), sizes)
    for member_id in few:
        assert set(more[member_id]) <= set(few[member_id]) & set(again[member_id])


def test_uniform_spreads_each_topic_as_members_come():
    sizes = {TOPICS[0]: 6, TOPICS[1]: 6}
    alone = assign_uniform(members_of([frozenset(sizes)]), sizes)
    for share in assign_uniform(members_of([frozenset(sizes)] * 3, alone), sizes).values():
        assert [topic for topic, _ in sorted(share)] == [TOPICS[0]] * 2 + [TOPICS[1]] * 2


@quick
@given(topic_sizes, subscriptions)
def test_range_gives_every_partition_to_one_subscriber(sizes, topics):
    members = members_of(topics)
    assert_complete(members, sizes, assign_range(members, sizes))


def test_range_splits_topics_alike_with_static_members_first():
    a, b = TOPICS[:2]
    both = frozenset((a, b))
    members = [Subscriber("1", None, both), Subscriber("2", "y", both), Subscriber("3", "x", both)]
    assert assign_range(members, {a: 4, b: 4}) == {
        "3": [(a, 0), (a, 1), (b, 0), (b, 1)],
        "2": [(a, 2), (b, 2)],
        "1": [(a, 3), (b, 3)],
    }
