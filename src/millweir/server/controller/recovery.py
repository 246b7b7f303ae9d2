"""Unclean recovery: elects by the logs, when no replica is sure to hold all that is committed.

A crash cuts only the tail of a log. So a log that starts with all of another is at least as good
as that one, whatever was committed. The latest epoch alone does not say so: a leader that was cut
off writes records of a late epoch over offsets at which others then commit earlier ones.
"""

from __future__ import annotations

from collections.abc import Mapping

from millweir.server.controller.commands import LogReport


def best_log(logs: Mapping[int, LogReport], last_known: tuple[int, ...] = ()) -> int:
    """The replica to elect. Each of `last_known` has a log here, and the last was trusted last."""
    if not last_known:
        return max(logs, key=lambda replica: _length(logs[replica]))
    best = last_known[-1]
    # The later trusted come first: another's log may continue `best` with the wrong records.
    for candidates in (*([replica] for replica in reversed(last_known)), list(logs)):
        better = [replica for replica in candidates if _starts_with(logs[replica], logs[best])]
        best = max(better, key=lambda replica: _length(logs[replica]), default=best)
    return best


def _length(log: LogReport) -> tuple[int, int]:
    return log.epochs[-1][0] if log.epochs else -1, log.end_offset


def _starts_with(log: LogReport, other: LogReport) -> bool:
    if log.end_offset < other.end_offset:
        return False
    epochs_there = [epoch for epoch, start in log.epochs if start < other.end_offset]
    # Without either epoch, `other` is empty or `log` has left it far behind.
    return not (epochs_there and other.epochs) or epochs_there[-1] == other.epochs[-1][0]
