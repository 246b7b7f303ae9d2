"""What the upkeep of all kinds of table shares: its times, and which small files to join."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import TypeVar

from millweir.failure import MillweirError

HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
WEEK_MS = 7 * DAY_MS
GRACE_MS = 3 * DAY_MS
"""In Delta and Iceberg, how old a file that no commit has taken must be before it is swept."""
MIN_FILES_TO_JOIN = 5
MAX_JOINED_BYTES = 512 * 2**20
"""In one round of upkeep, which delays the writer's next batch."""

_log = logging.getLogger("millweir.pipelines")
File = TypeVar("File")


def now_ms() -> int:
    return time.time_ns() // 1_000_000


@contextmanager
def only_warning(task: str) -> Iterator[None]:
    """For work after a commit: a caller that saw it fail would write the committed rows again."""
    try:
        yield
    except Exception as error:
        _log.warning("millweir: could not %s: %s", task, error)


def require_within_grace(table: object, written_ms: Iterable[int]) -> None:
    """Refuses to commit files so old that a sweep could take them before the commit lands."""
    if any(now_ms() - each > GRACE_MS - DAY_MS for each in written_ms):
        raise MillweirError(
            f"a write to {table} has taken over two days, so its first files may be swept at any"
            " time; nothing was written. Write it in smaller parts"
        )


def groups_to_join(
    partitions: Iterable[list[File]],
    size: Callable[[File], int],
    is_quiet: Callable[[list[File]], bool] = lambda _: False,
) -> Iterator[list[File]]:
    """Of each partition's small files, those to join into one, in the order given.

    They are the smallest, as many as possible while none is over a third of their total. So a row
    is copied only when its file grows threefold. A quiet partition, which is unlikely to get more
    files, is joined whole.
    """
    budget = MAX_JOINED_BYTES
    for files in sorted(partitions, key=len, reverse=True):
        order = sorted(range(len(files)), key=[*map(size, files)].__getitem__)
        sizes, joins_all = [size(files[number]) for number in order], is_quiet(files)
        worthwhile = [
            (count, total)
            for count, (largest, total) in enumerate(zip(sizes, accumulate(sizes), strict=True), 1)
            if total <= budget
            and (count > 1 if joins_all else count >= MIN_FILES_TO_JOIN and total >= 3 * largest)
        ]
        if worthwhile:
            count, total = worthwhile[-1]
            budget -= total
            yield [files[number] for number in sorted(order[:count])]
