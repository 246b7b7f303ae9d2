"""The soak's checker finds each kind of wrong reading."""

import pytest

from tests.system.soak.history import Entry, Fate, History

A, B, C, D, E, F = (Entry(0, number // 2, number % 2) for number in range(6))


@pytest.mark.parametrize(
    ("read", "problems"),
    [
        ([A, B], {}),
        ([A, B, E, F], {}),
        ([A], {"lost": [B]}),
        ([A, B, E], {"lost": [F]}),
        ([A, B, B], {"repeated": [B]}),
        ([B, A], {"reordered": [A]}),
        ([A, B, C], {"aborted": [C]}),
        ([A, B, Entry(1, 9, 0)], {"never written": [Entry(1, 9, 0)]}),
    ],
)
def test_a_reading_is_judged(read, problems):
    history = History()
    for entries in ([A, B], [C, D], [E, F]):
        history.begin(entries)
    history.fates |= {0: Fate.COMMITTED, 1: Fate.ABORTED}
    assert history.problems(read) == problems
