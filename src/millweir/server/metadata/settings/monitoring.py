"""Settings for lag, its alerts, the HTTP port and the log."""

from urllib.parse import urlsplit

from millweir.server.metadata.settings import Setting
from millweir.server.metadata.settings.kinds import (
    SettingType,
    WireType,
    choice,
    double,
    list_of,
    long,
)


def _web_address(text: str) -> str:
    parts = urlsplit(text)
    if text and (parts.scheme not in ("http", "https") or not parts.hostname):
        raise ValueError("must be an http:// or https:// address")
    return text


LAG_CHECK_INTERVAL_MS = Setting(
    "lag.check.interval.ms",
    long(10),
    5000,
    "How often each group's lag is measured.",
)
LAG_WINDOW_MS = Setting(
    "lag.window.ms",
    long(100),
    60_000,
    "For how long lag must grow, or a group stand still, before its status says so.",
    dynamic=True,
)
LAG_RETENTION_WARNING_RATIO = Setting(
    "lag.retention.warning.ratio",
    double(0, 1),
    0.8,
    "How much of their retention unread records may use up before the group is warned.",
    dynamic=True,
)
LAG_WEBHOOK_URL = Setting(
    "lag.webhook.url",
    SettingType(WireType.PASSWORD, _web_address),
    "",
    "Where each change of a group's status is posted. Give every node the same.",
)
HTTP_ALLOWED_HOSTS = Setting(
    "http.allowed.hosts",
    list_of(),
    (),
    "Further host names by which the HTTP port may be reached, such as a proxy's.",
)
HTTP_IDLE_MS = Setting(
    "http.idle.ms",
    long(100),
    600_000,
    "For how long after their last request the HTTP and schema registry processes stay.",
)
LOG_FORMAT = Setting(
    "logging.format",
    choice("text", "json"),
    "text",
    "Whether the node's own log has lines for people, or a JSON object on each.",
)
