"""The alerts process, which a node runs while it is the controller, if there is a webhook."""

import logging
import time

from millweir.backoff import delay_after
from millweir.failure import MillweirError
from millweir.http.alerts.webhook import Alerts
from millweir.http.local_node import LocalNode
from millweir.server.metadata.settings.history import REMOTE_STORAGE_URL
from millweir.server.metadata.settings.monitoring import LAG_CHECK_INTERVAL_MS, LAG_WEBHOOK_URL
from millweir.server.runtime.companion import Parent
from millweir.server.runtime.logs import start_logging

_log = logging.getLogger("millweir.http.alerts")

_MAX_PAUSE_S = 60


def main() -> None:
    node = LocalNode(Parent())
    start_logging(node.settings, node.id, "alerts")
    has_bucket = bool(node.settings[REMOTE_STORAGE_URL])
    alerts = Alerts(
        node.connect(node.security), node.settings[LAG_WEBHOOK_URL], has_bucket=has_bucket
    )
    interval_s = node.settings[LAG_CHECK_INTERVAL_MS] / 1000
    failures = 0
    while True:
        try:
            alerts.post_changes()
            failures, pause_s = 0, interval_s
        except MillweirError as error:
            failures += 1
            pause_s = delay_after(failures, 2 * interval_s, max(_MAX_PAUSE_S, interval_s))
            _log.warning("%s; trying again in %.0f s", error, pause_s)
        time.sleep(pause_s)


if __name__ == "__main__":
    main()
