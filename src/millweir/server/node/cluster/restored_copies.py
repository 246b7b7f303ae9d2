"""Keeps a restored copy of a cluster apart from the original, which may still be running.

A copy of the metadata log names the original's controller, and that one would take the copy's
nodes for its own. So a starting node registers, and takes entries from a controller, only after it
has seen its own store grow. That shows that the controller writes to this very store.
"""

from __future__ import annotations

import itertools
import logging

from millweir.failure import MillweirError
from millweir.server.controller import brokers
from millweir.server.controller.commands import Identity
from millweir.server.metadata import records
from millweir.server.node.cluster.controller_channel import ControllerChannel
from millweir.server.node.cluster.metadata_loader import MetadataLoader

logger = logging.getLogger(__name__)


async def check_own_address(
    loader: MetadataLoader, channel: ControllerChannel, me: Identity
) -> None:
    """For an advertised address: only one that leads here proves its last holder dead."""
    old = loader.image.brokers.get(me.node_id)
    if old and brokers.succeeds(me, old) and await channel.is_another_node_at(me.host, me.port):
        raise MillweirError(
            f"another node is running at {me.host}:{me.port}, which this one would advertise; "
            "stop it, or pass another --advertise"
        )


async def detach_from_original(
    loader: MetadataLoader, channel: ControllerChannel, me: Identity
) -> None:
    """Returns once the image names no controller that writes to another store."""
    controller, position = loader.image.controller, loader.image.position
    if controller is None or brokers.succeeds(me, controller):
        return
    has_appended = False
    for failures in itertools.count():
        has_appended = has_appended or await channel.prompt_append()
        if has_appended and await loader.sync() and loader.image.position == position:
            original = loader.image.brokers.get(controller.id)
            if me.bucket and original and original.bucket == me.bucket:
                raise MillweirError(
                    f"this is a copy of a cluster that still runs at {controller.host}:"
                    f"{controller.port} and writes to {me.bucket}; copy that prefix too, and set "
                    "remote.storage.url to the copy"
                )
            logger.warning(
                "this metadata is a copy, whose original still runs at %s:%d; from here on the "
                "copy is a cluster of its own",
                controller.host,
                controller.port,
            )
            await loader.append(records.encode(brokers.detach(loader.image)))
        if loader.image.position == position:
            await channel.pause(failures)
        if loader.image.position > position:
            return
