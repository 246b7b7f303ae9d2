"""A later epoch of a captured table has all its rows, so a sink that starts can go straight to it.

That spares it the older records, and gets it past any that stopped it or that are gone.
"""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from millweir.client.ranges.fetching import fetch
from millweir.client.ranges.offsets import Offsets, Range
from millweir.connectors.sinks.topic import SinkTopic
from millweir.formats.changes.envelope import epochs_of
from millweir.formats.changes.reader import ChangeReader

_TAIL = 100
"""The last offsets of a partition, some of which are transactions' markers."""


def start_of_later_epoch(
    topic: SinkTopic, reader: ChangeReader, done: Offsets, epoch: int
) -> Offsets | None:
    """Of the topic's last epoch, if that is later than this one and is there from its beginning."""
    earliest, latest = topic.earliest(), topic.latest(done)
    settings = replace(topic.settings, skips_damage=True)
    starts = {each: max(done.get(each, 0), earliest.get(each, 0)) for each in latest}
    last = epoch
    for partition, end in latest.items():
        tail = Range(partition, max(starts[partition], end - _TAIL), end, from_earliest=True)
        for records in fetch(topic.cluster, tail, settings):
            last = max(last, pc.max(epochs_of(records)).as_py() or 0)
    if last == epoch:
        return None
    for partition, end in latest.items():
        wanted = Range(partition, starts[partition], end, from_earliest=True)
        for records in fetch(topic.cluster, wanted, settings):
            if len(first := pa.table(records).filter(pc.greater_equal(epochs_of(records), last))):
                if reader.open(first[:1])["op"][0].as_py() != "t":
                    return None
                starts[partition] = first["offset"][0].as_py()
                break
        else:
            if earliest.get(partition) == end > 0:  # the epoch's records here may all be gone
                return None
            starts[partition] = end
    return starts
