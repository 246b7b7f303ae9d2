"""What happened in a run: the faults, and the nodes' own logs, in simulated time."""

import logging
from hashlib import sha256


class Trace(logging.Handler):
    def __init__(self, clock, echo=None):
        super().__init__()
        self.lines = []
        self.exceptions = []
        """What nodes caught and logged with a traceback."""
        self._clock = clock
        self.echo = echo
        self._logger = logging.getLogger("millweir")

    def __enter__(self):
        self._before = (self._logger.level, self._logger.propagate)
        self._logger.setLevel(logging.INFO)
        self._logger.propagate = False
        self._logger.addHandler(self)
        return self

    def __exit__(self, *_):
        self._logger.removeHandler(self)
        self._logger.setLevel(self._before[0])
        self._logger.propagate = self._before[1]

    def note(self, text, source="--"):
        self.lines.append(f"{self._clock.now:10.2f} {source} {text}")
        if self.echo is not None:
            self.echo(self.lines[-1])

    def emit(self, record):
        self.note(record.getMessage(), getattr(self._clock.running, "name", "--"))
        if record.exc_info:
            self.exceptions.append(record.exc_info[1])

    def digest(self):
        """Equal for two runs only if they did the same things at the same times."""
        text = "\n".join([*self.lines, str(self._clock.turns)])
        return sha256(text.encode()).hexdigest()[:16]
