"""`millweir sql` without a query: statements from a terminal or a pipe, in one Spark session."""

import json
import re
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from millweir.background import in_background
from millweir.cli.terminal import complain
from millweir.failure import MillweirError
from millweir.pipelines.sql.statements import split_statements
from millweir.private import make_private

HISTORY = "sql-history-v1"
"""A file with each statement as a JSON string, one a line."""
_MAX_HISTORY = 1000
_LEAVING = re.compile(r"(?i)\s*(?:exit|quit|\\q)[\s;]*")
_BEFORE_A_TABLE = re.compile(r"(?i)\b(?:from|join|describe|table)\s+$")
_NAME = re.compile(r"`([^`]+)`|(\w+)")
_KEYWORDS = """
    ALL AND AS ASC BETWEEN BY CASE CAST CREATE CROSS DESC DESCRIBE DISTINCT ELSE END EXCEPT EXISTS
    FALSE FROM FULL GROUP HAVING HOUR IN INNER INTERSECT INTERVAL IS JOIN LEFT LIKE LIMIT MINUTE NOT
    NULL OFFSET ON OR ORDER OVER PARTITION RIGHT SELECT SET SHOW TABLES TEMPORARY THEN TIMESTAMP
    TRUE UNION USING VIEW WHEN WHERE WITH
"""


@dataclass
class Shell:
    run: Callable[[str, threading.Event], None]
    """Runs a statement and prints its rows, until the event is set."""
    cancel: Callable[[], None]
    """Ends Spark's running jobs."""
    topics: Callable[[], list[str]]
    columns: Callable[[str], list[str]]
    _unfinished: str = ""
    _known_columns: dict[str, list[str] | None] = field(default_factory=dict)
    """Of the tables that were named so far. None until they are looked up, or looked up again."""

    def read_pipe(self) -> None:
        """The first statement that fails ends it."""
        _take_signals()
        rest = ""
        for line in sys.stdin:
            statements, rest = split_statements(rest + line) if ";" in line else ([], rest + line)
            for statement in statements:
                self._execute(statement)
        if last := split_statements(rest)[1]:
            self._execute(last)

    def interact(self, home: Path) -> None:
        _take_signals()
        remember = _start_editing(home / HISTORY, self._completions)
        print("End a statement with ; and leave with Ctrl-D. Try SHOW TABLES; or the Tab key.")
        for statements in self._typed():
            for statement in statements:
                remember(statement + ";")
            try:
                for statement in statements:
                    self._known_columns |= dict.fromkeys(_names_in(statement))
                    self._execute(statement)
            except _Cancelled:
                complain("the statement was cancelled")
            except MillweirError as error:
                complain(error)

    def _typed(self) -> Iterator[list[str]]:
        while True:
            try:
                line = input("     ...> " if self._unfinished else "millweir> ")
                line.encode()
            except EOFError:
                print()
                return
            except (KeyboardInterrupt, UnicodeError) as error:
                print("" if isinstance(error, KeyboardInterrupt) else "That is not UTF-8 text.")
                self._unfinished = ""
                continue
            if not self._unfinished and _LEAVING.fullmatch(line):
                return
            statements, self._unfinished = split_statements(f"{self._unfinished}{line}\n")
            yield statements

    def _execute(self, statement: str) -> None:
        """On a second thread, for the reason in `interrupt.py`."""
        stopping = threading.Event()
        running = in_background(self.run, statement, stopping)
        try:
            wait([running])
        except KeyboardInterrupt:
            stopping.set()
            print("\nStopping. Another Ctrl-C leaves at once.", file=sys.stderr)
            while not running.done():  # it may not have started its last job yet
                wait([in_background(self.cancel)])
                wait([running], 0.2)
            raise _Cancelled from None
        running.result()

    def _completions(self, before: str, word: str) -> list[str]:
        topics = self.topics()
        if _BEFORE_A_TABLE.search(self._unfinished + before):
            return _starting_with(word, topics)
        import readline

        for name in _names_in(self._unfinished + readline.get_line_buffer()):
            self._known_columns.setdefault(name, None)
        columns: list[str] = []
        for table, known in self._known_columns.items():
            if known is None and (table in topics or ":" in table):
                with suppress(MillweirError):
                    known = self._known_columns[table] = in_background(self.columns, table).result()
            columns += known or ()
        qualifier, dot, start = word.rpartition(".")
        found = [qualifier + dot + each for each in _starting_with(start, columns)]
        keywords = (_KEYWORDS.lower() if word.islower() else _KEYWORDS).split()
        return found + _starting_with(word, keywords)


class _Cancelled(KeyboardInterrupt):
    """Ends a pipe's statements as Ctrl-C ends any command."""


def _take_signals() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # in place of pyspark's
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def _names_in(text: str) -> list[str]:
    return [quoted or plain for quoted, plain in _NAME.findall(text)]


def _starting_with(word: str, names: list[str]) -> list[str]:
    """In backquotes where they need them, or the word has one. No name may steer the terminal."""
    start = word.removeprefix("`").lower()
    return [
        name if re.fullmatch(r"\w+", name, re.ASCII) and word[:1] != "`" else f"`{name}`"
        for name in sorted({name.replace("`", "``") for name in names})
        if name.lower().startswith(start) and name.isprintable()
    ]


def _start_editing(
    history: Path, completions: Callable[[str, str], list[str]]
) -> Callable[[str], None]:
    """Returns what adds a statement to the history."""
    import readline

    matches: list[str] = []

    def complete(word: str, number: int) -> str | None:
        if not number:
            matches[:] = completions(readline.get_line_buffer()[: readline.get_begidx()], word)
        return matches[number] if number < len(matches) else None

    def remember(statement: str) -> None:
        readline.add_history(statement)
        with suppress(OSError), history.open("a") as file:
            print(json.dumps(statement), file=file)

    readline.set_auto_history(False)
    readline.set_completer(complete)
    readline.set_completer_delims(" \t\n(),;=<>+*")
    is_editline = "libedit" in (readline.__doc__ or "")  # as on macOS
    readline.parse_and_bind("bind ^I rl_complete" if is_editline else "tab: complete")
    try:
        make_private(history.parent)
        history.touch(0o600)
        with history.open(errors="replace") as file:
            for line in deque(file, _MAX_HISTORY):
                with suppress(ValueError, TypeError):  # a line that a crash cut short
                    readline.add_history(json.loads(line))
    except OSError as error:
        complain(f"cannot keep a history in {history}: {error.strerror}")
    return remember
