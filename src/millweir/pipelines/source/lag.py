"""Publishes a stream's position as soon as Spark reports a batch as done.

Spark tells a source of a commit a batch late, and never of the last. The source publishes when it
is next asked for offsets, but with a long trigger interval, or after a stop, that may be far off.
"""

import json
from typing import ClassVar

from pyspark.sql.streaming import listener

from millweir.client.lag import LagGroup
from millweir.client.ranges import offsets


class LagListener(listener.StreamingQueryListener):
    groups: ClassVar[set[str]] = set()
    """Those that this process's streams have reported to."""

    def onQueryProgress(self, event: listener.QueryProgressEvent) -> None:
        for source in json.loads(event.progress.json)["sources"]:
            latest, end = source.get("latestOffset"), source.get("endOffset")
            if isinstance(latest, dict) and {"topics", "group", "brokers"} <= latest.keys() and end:
                self.groups.add(latest["group"])
                LagGroup.of_tag(latest).publish(offsets.decode(end))

    def onQueryStarted(self, event: listener.QueryStartedEvent) -> None:
        """Nothing has been read yet."""

    def onQueryTerminated(self, event: listener.QueryTerminatedEvent) -> None:
        """The last batch has reported its progress already."""
