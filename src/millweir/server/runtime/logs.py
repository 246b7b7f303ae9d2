"""Logging for a serving process: plain lines, or one JSON object a line."""

from __future__ import annotations

import logging
import time

import msgspec

from millweir.server.metadata.settings import Settings
from millweir.server.metadata.settings.monitoring import LOG_FORMAT

_BUILT_IN = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class _JsonLines(logging.Formatter):
    def __init__(self, fields: dict[str, object]) -> None:
        super().__init__()
        self.fields = fields

    def format(self, record: logging.LogRecord) -> str:
        seconds = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
        line = {
            "time": f"{seconds}.{int(record.msecs):03d}Z",
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _encodable(record.getMessage()),
            **self.fields,
            **{name: value for name, value in vars(record).items() if name not in _BUILT_IN},
        }
        if record.exc_info:
            line["exception"] = _encodable(self.formatException(record.exc_info))
        return msgspec.json.encode(line, enc_hook=str).decode()


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def start_logging(settings: Settings, node_id: int | None, role: str = "") -> None:
    """Log to stderr. `role` names a process that is not a node itself."""
    handler = logging.StreamHandler()
    if settings[LOG_FORMAT] == "json":
        fields = {"node": node_id, "process": role or None}
        handler.setFormatter(_JsonLines({k: v for k, v in fields.items() if v is not None}))
    else:
        name = f"{'' if node_id is None else f'node {node_id}'} {role}".strip()
        prefix = f"[{name}] " if name else ""
        handler.setFormatter(logging.Formatter(f"%(asctime)s %(levelname)s {prefix}%(message)s"))
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("millweir").setLevel(logging.INFO)
