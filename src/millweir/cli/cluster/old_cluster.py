"""Whether the cluster that a restore would replace still runs.

Its nodes may be out of this machine's reach, so the question goes through the bucket: the restore
sets a flag in `cluster.json`, and any running node clears it when it next reads that object.
"""

import socket
import time
from pathlib import Path

from msgspec.structs import replace

from millweir.buckets.address import is_remote
from millweir.buckets.bucket import Bucket
from millweir.cli.cluster import plans
from millweir.history.owner import read_owner, swap_owner
from millweir.server.metadata.records import BrokerRegistration
from millweir.server.node.backup.takeover import Backup
from millweir.server.runtime.process import own_host_id

_POLL_S = 0.5
_SLACK_S = 3
"""For a node's own requests."""


def still_runs(bucket: Bucket, backup: Backup) -> bool:
    """Waits for up to the cluster's `remote.storage.max.lag.ms`, unless the answer is plain."""
    nodes = backup.image.brokers.values()
    if all(_is_elsewhere(each.bucket, bucket) or _has_stopped_here(each) for each in nodes):
        return False
    wait_s = backup.point.max_lag_ms / 1000 + _SLACK_S
    plans.say(f"waiting up to {wait_s:.0f} s for a sign of the old cluster; --yes skips this")
    while found := read_owner(bucket):
        if swap_owner(bucket, replace(found[0], is_challenged=True), found[1]):
            break
    deadline = time.monotonic() + wait_s
    while time.monotonic() < deadline:
        time.sleep(_POLL_S)
        if (found := read_owner(bucket)) and not found[0].is_challenged:
            return True
    return False


def _is_elsewhere(nodes_url: str, bucket: Bucket) -> bool:
    """Whether `bucket` is surely a copy. A directory may be mounted under another path there."""
    if is_remote(nodes_url) or is_remote(bucket.url):
        return nodes_url != bucket.url
    return Path(nodes_url).is_dir() and not Path(nodes_url).samefile(bucket.url)


def _has_stopped_here(node: BrokerRegistration) -> bool:
    """Whether it ran on this very machine, where nothing listens on its port any more."""
    if node.host_id != own_host_id():
        return False
    try:
        socket.create_connection((node.host, node.port), timeout=1).close()
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    return False
