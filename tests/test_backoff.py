from itertools import islice

from millweir.backoff import delay_after, delays


def test_the_delay_doubles_up_to_its_limit_and_stays_there():
    assert list(islice(delays(0.5, 3), 5)) == [0.5, 1, 2, 3, 3]
    assert delay_after(1_000_000, 0.5, 3) == 3
