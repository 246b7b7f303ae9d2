"""Regular-expression subscriptions: finds the topics that a member's expression matches.

The expression comes from a client and runs on the loop, so it runs in RE2, as it does in Kafka:
time is linear in the name, a program's size is limited, and a scan stops after a bounded effort.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from millweir.protocol.errors import ErrorCode, KafkaError

MAX_PROGRAM_BYTES = 1024 * 1024
STEPS_PER_TURN = 2_000_000
STEPS_PER_CALL = 2000
"""What calling RE2 at all costs, in steps of its slowest matcher."""


class Scan:
    """Finds the names that match and that `may_describe` allows, a few in each `advance`."""

    def __init__(
        self,
        regex: str,
        names: Iterable[str] = (),
        may_describe: Callable[[str], bool] = lambda topic: True,
    ) -> None:
        import re2  # Only a broker with such a subscriber pays for this import.

        options = re2.Options()
        options.max_mem = MAX_PROGRAM_BYTES
        options.never_capture = True
        options.log_errors = False
        try:
            self._program = re2.compile(regex, options)
        except re2.error as error:
            cause = error.args[0]
            if isinstance(cause, bytes):
                cause = cause.decode(errors="replace")
            raise KafkaError(
                ErrorCode.INVALID_REGULAR_EXPRESSION,
                f"SubscribedTopicRegex `{regex[:1000]}` is not a valid regular expression: "
                f"{cause[:1000]}.",
            ) from None
        finally:
            # The library would keep the last 128 programs, each with its own cache of states.
            re2.purge()
        self._names = list(names)
        self._may_describe = may_describe
        self.matches: list[str] = []

    def advance(self) -> bool:
        """Match some more names. Returns whether all are done."""
        budget = STEPS_PER_TURN
        while self._names and budget > 0:
            name = self._names.pop()
            budget -= STEPS_PER_CALL + self._program.programsize * len(name)
            if self._program.fullmatch(name) and self._may_describe(name):
                self.matches.append(name)
        return not self._names
