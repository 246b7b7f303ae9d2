"""Reaches the cluster's own registry through the Kafka port, as the user who signed in there."""

from __future__ import annotations

import re
import weakref
from contextlib import suppress
from typing import Any

from millweir.client.brokers import Brokers
from millweir.client.cluster import Cluster
from millweir.client.errors import Unreachable
from millweir.client.registry.transport import NoRegistry
from millweir.failure import MillweirError
from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.metadata import (
    MetadataRequest,
    MetadataRequestTopic,
    MetadataResponseTopic,
)
from millweir.protocol.messages.registry import BODY_TOO_LARGE, MAX_BODY_BYTES, RegistryRequest
from millweir.protocol.names import SCHEMAS_TOPIC

_CHECK_MS = 20_000
"""The further wait for a request that may have a schema checked."""
_LISTING = re.compile(r"GET /subjects(/[^/]+/versions)?(\?deleted=true)?")


def schemas_topic_at(cluster: Cluster, node_id: int) -> MetadataResponseTopic:
    """`_schemas` as one node knows it."""
    request = MetadataRequest([MetadataRequestTopic(name=SCHEMAS_TOPIC)], False)
    return cluster.connection(node_id).call(request).topics[0]


def lacks_schemas_topic(cluster: Cluster) -> bool:
    """The controller is the first to know of a new topic. While it is down, any node's word will
    do, so that a cluster that has no schemas takes plain records as it would with no registry."""
    metadata = cluster.metadata([SCHEMAS_TOPIC])
    topic, missing = metadata.topics[0], ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    if topic.error_code == missing:
        with suppress(Unreachable):
            topic = schemas_topic_at(cluster, metadata.controller_id)
    return topic.error_code == missing


class OwnRegistry:
    def __init__(self, brokers: Brokers | Cluster) -> None:
        self._brokers = brokers
        self._cluster = brokers if isinstance(brokers, Cluster) else None
        self._node_id: int | None = None
        self._failed_id = -1
        self._may_be_empty = True

    def __str__(self) -> str:
        return "the cluster's schema registry"

    def __reduce__(self) -> tuple[Any, ...]:
        return OwnRegistry, (self._brokers,)

    def send(self, method: str, target: str, body: bytes) -> tuple[int, bytes]:
        if len(body) > MAX_BODY_BYTES:
            raise MillweirError(BODY_TOO_LARGE)
        cluster = self._connected()
        if _LISTING.fullmatch(f"{method} {target}") and self._is_empty(cluster):
            return 200, b"[]"
        if self._node_id is None:
            self._node_id = self._choose_node(cluster)
        request = RegistryRequest(method, target.encode(), body, _CHECK_MS if body else 0)
        response = cluster.connection(self._node_id).call(request)
        return response.status, response.body

    def move_on(self) -> None:
        if self._node_id is not None:
            self._failed_id, self._node_id = self._node_id, None

    def close(self) -> None:
        if self._cluster is not None and self._cluster is not self._brokers:
            self._cluster.close()

    def _connected(self) -> Cluster:
        if self._cluster is None:
            assert isinstance(self._brokers, Brokers)
            self._cluster = self._brokers.connect()
            weakref.finalize(self, self._cluster.close)
        return self._cluster

    def _is_empty(self, cluster: Cluster) -> bool:
        """Every app asks whether its topics have schemas, which should start no process."""
        self._may_be_empty = self._may_be_empty and lacks_schemas_topic(cluster)
        return self._may_be_empty

    def _choose_node(self, cluster: Cluster) -> int:
        """All clients begin with the same node, so that the others need start no process."""
        ids = sorted(broker.node_id for broker in cluster.metadata([]).brokers)
        if not ids:
            raise Unreachable("the cluster has no live node")
        node_id = self._failed_id = next((id for id in ids if id > self._failed_id), ids[0])
        # Apache Kafka hangs up on an API that it does not know, and goes on answering others. A
        # node that crashed and came back may do so once.
        for _ in range(2):
            connection = cluster.connection(node_id)
            try:
                connection.call(RegistryRequest())
            except Unreachable:
                continue
            return node_id
        cluster.connection(node_id)
        raise NoRegistry(
            f"the broker at {connection.address} has no schema registry built in; give your "
            "registry's address as --schema-registry-url, the option schemaRegistryUrl or "
            "MILLWEIR_SCHEMA_REGISTRY_URL"
        )
