"""No acknowledgement, however wrong, trips the window's assertions; a planted mistake does."""

from contextlib import suppress
from random import Random

import pytest

from millweir.protocol.errors import KafkaError
from millweir.protocol.messages.share_acknowledge import AcknowledgementBatch
from millweir.server.shares.window import RecordState, Window, WindowLimits, check_acknowledgements

LIMITS = WindowLimits(lock_ms=30, delivery_limit=3, max_in_flight=40)


def unsettled(window):
    return {offset for run in window.stored_runs() for offset in range(run.first, run.last + 1)}


def deliver(window, random, now_ms):
    if (first := window.next_offset()) is not None:
        last = first + random.randrange(12)
        window.survey(first, last, [(first + random.randrange(2), last)])
        taken = window.acquire(first, last, random.randint(1, 9), random.choice("ab"), now_ms)
        if random.random() < 0.1:
            window.undo(taken)


def acknowledge(window, random, now_ms):
    batches = []
    for _ in range(random.randint(1, 2)):
        near = random.choice(window.runs).first if window.runs else window.end
        first, count = near + random.randint(-1, 2), random.randint(0, 3)
        types = [random.randrange(5) for _ in range(random.choice([1, count]))]
        batches.append(AcknowledgementBatch(first, first + count - 1, types))
    with suppress(KafkaError):
        check_acknowledgements(batches, renews=True)
        window.acknowledge(random.choice("ab"), batches, now_ms)


def play():
    """Returns the states that records were seen in."""
    seen = set()
    for seed in range(20):
        random, window = Random(seed), Window(0, (), LIMITS)
        for now_ms in range(500):
            before, end, luck = unsettled(window), window.end, random.random()
            if luck < 0.3:
                deliver(window, random, now_ms)
            elif luck < 0.85:
                acknowledge(window, random, now_ms)
            elif luck < 0.92:
                window.expire(now_ms)
            elif luck < 0.96:
                for run in window.dead():
                    window.settle(run.first, run.last)
            elif luck < 0.98:
                window.start_at(window.end + random.randint(-20, 3))
            else:
                window = Window(window.end, window.stored_runs(), LIMITS)
            assert all(offset >= end for offset in unsettled(window) - before), "SETTLED_IS_FINAL"
            seen |= {run.state for run in window.runs}
    return seen


def test_no_acknowledgement_breaks_an_invariant_in_any_state():
    assert play() == set(RecordState)


def test_an_acknowledgement_that_is_not_checked_trips_an_assertion(monkeypatch):
    monkeypatch.setattr(Window, "_check_held", lambda *_: None)
    with pytest.raises(AssertionError, match="ONLY_THE_HOLDER_ACKNOWLEDGES"):
        play()
