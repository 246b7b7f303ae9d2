"""One broker, over ports: the wiring of its parts, and the order in which they start and stop.

listen -> recover the logs -> join the cluster -> take roles -> serve clients
hand over leadership -> close connections -> flush -> mark the stop as clean
"""

from __future__ import annotations

import logging
import sys
from random import Random
from typing import TYPE_CHECKING, TypeVar, cast

import msgspec

from millweir.failure import MillweirError
from millweir.protocol.errors import ErrorCode
from millweir.protocol.fields import Request, ResponseT
from millweir.server.access.quotas import Quotas
from millweir.server.log.log import Log
from millweir.server.metadata.image import Changes, ClusterImage
from millweir.server.metadata.settings import Settings
from millweir.server.metadata.settings.cluster import BROKER_RACK
from millweir.server.metadata.settings.security import authorizes
from millweir.server.node.call import Call, Caller, endpoints
from millweir.server.node.cluster.image_backlog import ImageBacklog
from millweir.server.node.cluster.membership import Identity, IsrChange, Membership
from millweir.server.node.cluster.metadata_mark import MetadataMark
from millweir.server.node.listener import Listener
from millweir.server.node.monitoring.meters import Meters
from millweir.server.node.peer import NODE_CLIENT_ID, Peer
from millweir.server.node.service import Service, service_classes
from millweir.server.node.storage.ownership import read_ownership
from millweir.server.pending import Pending
from millweir.server.ports import Clock, Disk, MetadataLog, Network
from millweir.server.replica.replica import Replica
from millweir.server.replica.replicas import Replicas
from millweir.server.tasks import within

if TYPE_CHECKING:
    from millweir.server.node.security.realm import Realm

_log = logging.getLogger(__name__)

S = TypeVar("S", bound=Service)

EVERYWHERE = ("0.0.0.0", "::")


class NodeOptions(msgspec.Struct, frozen=True):
    node_id: int | None = None
    """None is the id stored in the data directory, or 1 for a new one."""
    listen_host: str = "127.0.0.1"
    listen_port: int = 9092
    advertise: tuple[str, int] | None = None
    host_id: str = "localhost"
    settings: Settings = msgspec.field(default_factory=Settings)
    own_address: str = "127.0.0.1"
    """How other nodes reach this machine, if it listens everywhere and advertises nothing."""
    data_dir: str = ""
    """For display only: the disk port knows where it is."""
    max_sockets: int = sys.maxsize
    """How many connections the process has file descriptors for."""


class Node:
    listener: Listener
    membership: Membership
    image: ClusterImage
    backlog: ImageBacklog

    def __init__(
        self,
        *,
        clock: Clock,
        disk: Disk,
        network: Network,
        store: MetadataLog,
        random: Random,
        options: NodeOptions,
    ) -> None:
        self.clock = clock
        self.disk = disk
        self.network = network
        self.random = random
        self.options = options
        self.settings = options.settings
        self.failure: Pending[None] = Pending()
        """Fails when the node can't go on. Its process must then end without `stop`."""
        self._store = store
        self._ownership = read_ownership(disk, options.node_id, random)
        self._mark = MetadataMark(disk, self.fail)
        self.id = self._ownership.node_id
        self.quotas = Quotas()
        self.realm: Realm | None = None
        """Users and their rights. None on a node where no ACLs apply."""
        if authorizes(self.settings):
            from millweir.server.node.security import realm

            self.realm = realm.Realm(self)
            self.network = self.realm.signing_in(network)
        self.meters = Meters()
        self.replicas = Replicas(self, disk, self.settings)
        self._peers: dict[int, Peer] = {}
        self._services: dict[type[Service], Service] = {}
        self._has_roles = False
        self._stopped = False

    def service(self, cls: type[S]) -> S:
        service = self._services.get(cls)
        if service is None:
            service = self._services[cls] = cls(self)
        return cast("S", service)

    async def start(self) -> None:
        """Returns once clients are served. `MillweirError` says why that can't be."""
        # Nothing is awaited from listening until there is a membership to answer other nodes.
        is_misplaced = await self._ownership.is_of_another_cluster(self._store)
        self.listener = Listener(self, self.options.listen_host, self.options.listen_port)
        clean_epoch = self._ownership.clean_epoch
        if is_misplaced:
            clean_epoch = -1  # and the logs stay untouched, since joining is about to fail
        elif self._ownership.cluster_id is not None:
            is_whole = self.replicas.recover(clean=clean_epoch >= 0)
            if clean_epoch >= 0 and not is_whole:
                _log.warning("committed records are missing here; other replicas are preferred")
                clean_epoch = -1
        identity = self._identity(clean_epoch)
        self.membership = Membership(
            self.clock,
            self.disk,
            self.network,
            self._store,
            self.settings,
            self.random,
            identity,
            self,
            advertises=self.options.advertise is not None,
        )
        self.image = self.membership.image
        self.backlog = ImageBacklog(self.clock, self.id, self.image, self.replicas, self._act_on)
        for cls in service_classes():
            self.service(cls)
        endpoints()
        await self.membership.join()
        self.listener.serve()

    async def stop(self) -> None:
        """A controlled shutdown of a node that has started."""
        await self.membership.leave()
        self._stopped = True
        self.membership.stop()
        self.listener.close()
        for service in self._services.values():
            service.stop()
        for peer in list(self._peers.values()):
            peer.close()
        await self.replicas.close()
        if not self.failure.done:
            self._ownership.clean_epoch = self.membership.broker_epoch
            self._save_ownership()

    def fail(self, error: BaseException) -> None:
        self.failure.fail(error)

    def call(
        self, broker_id: int, request: Request[ResponseT], version: int, timeout_ms: float
    ) -> Pending[ResponseT]:
        """Ask any broker, this one included. Fails with `ConnectionError` or `TimeoutError`."""
        broker = self.image.brokers.get(broker_id)
        # In a restored copy, a fenced broker's address may be one of the original cluster's.
        if broker is None or self._stopped or (broker.fenced and broker_id != self.id):
            unknown: Pending[ResponseT] = Pending()
            unknown.fail(ConnectionError(f"there is no way to node {broker_id}"))
            return unknown
        if broker_id == self.id:
            call = Call(self, Caller(broker.host, broker.host), version, NODE_CLIENT_ID)
            reply = endpoints()[request.API_KEY].serve(call, request)
            if isinstance(reply, Pending):
                return within(self.clock, timeout_ms, reply)
            return Pending.of(cast("ResponseT", reply))
        peer = self._peers.get(broker_id)
        if peer is None or peer.closed or peer.address != (broker.host, broker.port):
            stale, peer = peer, Peer(self.clock, self.network, broker.host, broker.port)
            self._peers[broker_id] = peer
            if stale is not None:
                stale.close()
        return peer.call(request, version, timeout_ms)

    # For the membership

    def bind_cluster(self, cluster_id: str) -> None:
        if self._ownership.cluster_id is None:
            self._refuse_foreign_partitions()
            self.replicas.recover(clean=False)
        self._ownership.cluster_id = cluster_id
        self._ownership.clean_epoch = -1
        self._save_ownership()

    def log_of(self, topic_id: bytes, index: int) -> Log | None:
        replica = self.replicas.by_id(topic_id, index)
        return replica.log if replica else None

    def on_image(self, changes: Changes) -> None:
        if self._stopped:
            return
        self._mark.move(self.image.position, self.image.term_at(self.image.position))
        is_first = not self._has_roles
        if is_first:
            self._has_roles = True
            self.replicas.start()
            for service in self._services.values():
                service.start()
        self.quotas.limits = self.image.quotas
        if self.realm is not None:
            self.realm.on_image(changes)
        if is_first:  # No client is served yet, and the recovered logs must all find their place.
            self._act_on(changes, changes)
        else:
            self.backlog.add(changes)

    def _act_on(self, for_replicas: Changes, for_services: Changes) -> None:
        if not self._stopped:
            self.replicas.apply(for_replicas)
            for service in self._services.values():
                service.on_image(for_services)

    # For the replicas

    def alter_isr(self, replica: Replica, isr: dict[int, int]) -> Pending[ErrorCode]:
        state = replica.state
        return self.membership.alter_isr(
            IsrChange(
                replica.topic_id,
                replica.index,
                state.leader_epoch,
                state.partition_epoch,
                tuple(isr.items()),
            )
        )

    def _save_ownership(self) -> None:
        self._ownership.position = self.image.position
        self._ownership.save(self.disk)

    def _refuse_foreign_partitions(self) -> None:
        """They would look like the remains of deleted topics, and be removed."""
        for (topic, index), topic_id in self.replicas.stored().items():
            if topic_id not in self.image.topics_by_id:
                raise MillweirError(
                    f"the data directory holds {topic}-{index}, which is not this cluster's; "
                    "use an empty directory, or pass the --metadata that it belongs to"
                )

    def _identity(self, clean_epoch: int) -> Identity:
        options = self.options
        everywhere = options.listen_host in EVERYWHERE and options.advertise is None
        host = options.own_address if everywhere else options.listen_host
        host, port = options.advertise or (host, self.listener.port)
        is_marked = self._mark.position >= self._ownership.position
        return Identity(
            node_id=self.id,
            host=host,
            port=port,
            listens_everywhere=everywhere,
            host_id=options.host_id,
            rack=self.settings[BROKER_RACK],
            directory_id=self._ownership.directory_id,
            cluster_id=self._ownership.cluster_id,
            clean_epoch=clean_epoch,
            position=max(self._mark.position, self._ownership.position),
            term=self._mark.term if is_marked else None,
        )
