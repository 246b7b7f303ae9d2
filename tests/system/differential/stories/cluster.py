"""What concerns no topic: versions, brokers, coordinators and quotas."""

from msgspec.structs import replace

from millweir.protocol.messages import alter_client_quotas as quotas
from millweir.protocol.messages import describe_client_quotas as described
from millweir.protocol.messages import describe_quorum as quorum
from millweir.protocol.messages.api_versions import ApiVersionsRequest
from millweir.protocol.messages.describe_cluster import DescribeClusterRequest
from millweir.protocol.messages.find_coordinator import FindCoordinatorRequest
from millweir.protocol.messages.unregister_broker import UnregisterBrokerRequest
from tests.system.differential.story import Story, step

RATES = ("producer_byte_rate", "consumer_byte_rate")


class Cluster(Story):
    least_per_step = 20

    def prepare(self):
        self.start_coordinators(0)
        self.start_coordinators(1)
        self.cluster_id = self.ask(DescribeClusterRequest()).cluster_id

    @step(ApiVersionsRequest)
    def api_versions(self, version):
        def shared(reply):
            served = self.twins.ours.connection.versions
            return [reply.error_code, [each for each in reply.api_keys if each.api_key in served]]

        request = ApiVersionsRequest(self.mostly("py", "", "a b"), self.mostly("1.0", "", "-1"))
        if self.chance():
            request.cluster_id = self.mostly(self.cluster_id, "other", None)
            request.node_id = self.mostly(1, 2, -1)
        self.ask(request, version, view=shared)

    @step(DescribeClusterRequest)
    def describe_cluster(self, version):
        endpoint_type = self.mostly(1, 0, 2, 3)
        self.ask(DescribeClusterRequest(self.chance(), endpoint_type, self.chance()), version)

    @step(quorum.DescribeQuorumRequest)
    def describe_quorum(self, version):
        def without_positions(reply):
            """The two logs hold different entries, and KRaft has a listener of its own."""
            partitions = [
                [topic.topic_name, each.partition_index, each.error_code, each.leader_id]
                + [voter.replica_id for voter in each.current_voters + each.observers]
                + [each.leader_epoch > 0, each.high_watermark > 0]
                for topic in reply.topics
                for each in topic.partitions
            ]
            return [reply.error_code, partitions, [node.node_id for node in reply.nodes]]

        partitions = [quorum.PartitionData(self.mostly(0, 1, -1))] * self.mostly(1, 0, 2)
        topic = quorum.TopicData(self.mostly("__cluster_metadata", "", "other"), partitions)
        request = quorum.DescribeQuorumRequest([topic] * self.mostly(1, 0, 2))
        self.ask(request, version, view=without_positions)

    @step(FindCoordinatorRequest)
    def find_coordinator(self, version):
        keys = self.some((self.name("a"), self.name("ü"), ""), 3) * self.mostly(1, 0, 2)
        key_type = self.mostly(self.pick(0, 1), 7, -1)
        self.ask(FindCoordinatorRequest(self.pick("", self.name("a")), key_type, keys), version)

    @step(UnregisterBrokerRequest)
    def unregister_a_stranger(self, version):
        self.ask(UnregisterBrokerRequest(self.pick(-1, 4040)), version)

    @step(quotas.AlterClientQuotasRequest, 2)
    def alter_quotas(self, version):
        entity = [
            quotas.RequestEntityData(self.mostly(kind, f"{kind}s"), self.mostly(self._client(), ""))
            for kind in self.some(("user", "client-id")) * self.mostly(1, 0)
        ]
        changes = [
            quotas.OpData(self.mostly(key, "speed"), self._rate(), self.chance(0.3))
            for key in self.some(RATES) * self.mostly(1, 0, 2)
        ]
        entries = [quotas.RequestEntryData(entity, changes)] * self.mostly(1, 0, 2)
        self.ask(quotas.AlterClientQuotasRequest(entries, self.chance(0.2)), version)
        removals = [quotas.OpData(key, 0.0, True) for key in RATES]
        undo = quotas.AlterClientQuotasRequest([quotas.RequestEntryData(entity, removals)])
        self.cleanup.callback(self.ask, undo)
        self.twins.settle()

    @step(described.DescribeClientQuotasRequest, 2)
    def describe_quotas(self, version):
        def own(reply):
            entries = reply.entries and [
                each for each in reply.entries if self.is_own(each.entity[0].entity_name)
            ]
            return replace(reply, entries=entries)

        components = []
        for kind in self.some(("user", "client-id")) * self.mostly(1, 0, 2):
            match_type = self.mostly(self.pick(0, 2), 1, 5)
            match = self._client() if (match_type == 0) != self.chance(0.1) else None
            components.append(
                described.ComponentData(self.mostly(kind, "", "x"), match_type, match)
            )
        self.ask(
            described.DescribeClientQuotasRequest(components, self.chance()), version, view=own
        )

    def _client(self):
        return self.name(self.pick("a", "b c"))

    def _rate(self):
        return self.mostly(self.pick(1024.0, 1e9), 0.0, -1.0, 0.5, 10.5, 1e30)
