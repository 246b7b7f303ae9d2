"""Finds the one line that matters in a Spark failure.

An error of ours that was raised in one of Spark's Python processes comes back as text, wrapped in
a Python traceback and a Java one.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException

from millweir.failure import MillweirError

_OURS = re.compile(r"^millweir\.[\w.]+: (.+)$", re.MULTILINE)
_SPARKS = re.compile(r"\[[A-Z][A-Z_.]+\] .*")
_RAISED = re.compile(r"Traceback \(most recent call last\):\n(?:[ \t].*\n)+(.+)")
_WRAPPERS = ("[STREAM_FAILED]", "[WRITING_JOB_", "[FOREACH_BATCH_", "[PYTHON_EXCEPTION]")


def our_cause(error: BaseException) -> str | None:
    """The message of the MillweirError behind a Spark failure, if there is one."""
    if not isinstance(error, PySparkException | Py4JError):
        return None
    causes = _OURS.findall(str(error))
    return causes[-1] if causes else None


def python_cause(message: str) -> str | None:
    """The last line of the last Python traceback in a Spark failure's message."""
    return next(reversed(_RAISED.findall(message)), None)


@contextmanager
def in_one_line() -> Iterator[None]:
    """For commands that run our own code, where a traceback would tell the user nothing."""
    try:
        yield
    except (PySparkException, Py4JError) as error:
        raise MillweirError(our_cause(error) or summary(str(error))) from None


def summary(message: str) -> str:
    for wrapper in _WRAPPERS:
        message = message.replace(wrapper, "")
    found = _SPARKS.search(message)
    line = found[0] if found else message.strip().partition("\n")[0]
    return re.sub(r" SQLSTATE: \w+", "", line).rstrip(";")
