"""Creating, growing, moving, describing and deleting topics."""

from msgspec.structs import replace

from millweir.protocol.fields import NO_UUID
from millweir.protocol.messages import alter_partition_reassignments as moves
from millweir.protocol.messages import alter_replica_log_dirs as directories
from millweir.protocol.messages import (
    create_partitions,
    create_topics,
    delete_topics,
    describe_log_dirs,
    elect_leaders,
    metadata,
)
from millweir.protocol.messages import describe_topic_partitions as pages
from millweir.protocol.messages import list_partition_reassignments as moving
from tests.system.differential.story import NO_SUCH_ID, TIMEOUT_MS, Story, step
from tests.system.differential.topic_settings import shared_settings


class Topics(Story):
    least_per_step = 16

    def prepare(self):
        self.create_topic("a")
        [result] = self.ask(describe_log_dirs.DescribeLogDirsRequest([])).results
        self.directory = result.log_dir

    @step(create_topics.CreateTopicsRequest, 3)
    def create(self, version):
        def with_shared_settings(reply):
            topics = [replace(each, configs=shared_settings(each.configs)) for each in reply.topics]
            return replace(reply, topics=topics)

        topics = [self._creatable(name) for name in self._names()]
        request = create_topics.CreateTopicsRequest(topics, TIMEOUT_MS, self.chance(0.15))
        self.ask(request, version, view=with_shared_settings)
        self._learn_topics()

    def _creatable(self, name):
        partitions, replicas = self.mostly(self.pick(1, 3), -1, 0, -2), self.mostly(1, -1, 0, 2)
        topic = create_topics.CreatableTopic(name, partitions, replicas)
        if self.chance(0.3):
            topic.num_partitions, topic.replication_factor = self.mostly((-1, -1), (2, -1), (-1, 1))
            topic.assignments = [
                create_topics.CreatableReplicaAssignment(index, self._replicas())
                for index in self.mostly([0, 1], [1], [0, 0], [0, 2], [1, 0])
            ]
        if self.chance(0.3):
            name, value = self.mostly("retention.ms", "colour"), self.mostly("-1", "soon", None)
            topic.configs = [create_topics.CreatableTopicConfig(name, value)] * self.mostly(1, 2)
        return topic

    @step(delete_topics.DeleteTopicsRequest)
    def delete(self, version):
        names = self._names()
        states = []
        for name in names:
            id = self.topic_ids.get(name, NO_SUCH_ID)
            named = self.mostly(self.pick((name, NO_UUID), (None, id)), (name, id), (None, NO_UUID))
            states.append(delete_topics.DeleteTopicState(*named))
        self.ask(delete_topics.DeleteTopicsRequest(states, names, TIMEOUT_MS), version)
        self._learn_topics()

    @step(create_partitions.CreatePartitionsRequest, 2)
    def grow(self, version):
        topics = []
        for name in self._names():
            topic = create_partitions.CreatePartitionsTopic(
                name, self.pick(-1, 0, 2, 3, 4, 5), None
            )
            if self.chance(0.4):
                placed = create_partitions.CreatePartitionsAssignment(self._replicas())
                topic.assignments = [placed] * self.pick(0, 1, 1, 2)
            topics.append(topic)
        request = create_partitions.CreatePartitionsRequest(topics, TIMEOUT_MS, self.chance(0.2))
        self.ask(request, version)
        self.twins.settle()

    @step(metadata.MetadataRequest, 2)
    def metadata(self, version):
        # Before v4 there is no way to ask for a topic without having it created.
        names = [name for name in self._names() if version >= 4 or not self._is_creatable(name)]
        topics = [metadata.MetadataRequestTopic(name=name) for name in names]
        if version >= 10 and self.chance(0.4):
            topics = [metadata.MetadataRequestTopic(id, None) for _, id in self.some_topics()]
        topics = self.mostly(topics, [], None if version else [])
        request = metadata.MetadataRequest(topics, False, self.chance(), self.chance())
        self.ask(request, version, view=self._own_topics if not topics else None)

    @step(pages.DescribeTopicPartitionsRequest, 2)
    def describe_a_page(self, version):
        # Kafka fails the whole request for an empty name.
        names = [name or "." for name in self._names()] + self.some(self.topic_ids, 3)
        cursor = pages.RequestCursor(self.mostly(self.pick(*names), "z"), self.pick(0, 1, 9, -1))
        request = pages.DescribeTopicPartitionsRequest(
            [pages.TopicRequest(name) for name in names],
            self.pick(2000, 1, 2, 3),
            self.pick(cursor, None),
        )
        self.ask(request, version)

    @step(elect_leaders.ElectLeadersRequest)
    def elect(self, version):
        topics = [elect_leaders.TopicPartitions(*each) for each in self._partitions()]
        kind = self.mostly(self.pick(0, 1), 2)
        self.ask(elect_leaders.ElectLeadersRequest(kind, topics, TIMEOUT_MS), version)

    @step(moves.AlterPartitionReassignmentsRequest)
    def reassign(self, version):
        topics = [
            moves.ReassignableTopic(
                name,
                [
                    moves.ReassignablePartition(i, self.pick(self._replicas(), None))
                    for i in indexes
                ],
            )
            for name, indexes in self._partitions()
        ]
        self.ask(
            moves.AlterPartitionReassignmentsRequest(TIMEOUT_MS, self.chance(), topics), version
        )
        self.twins.settle()

    @step(moving.ListPartitionReassignmentsRequest)
    def list_reassignments(self, version):
        topics = [moving.ListPartitionReassignmentsTopics(*each) for each in self._partitions()]
        request = moving.ListPartitionReassignmentsRequest(TIMEOUT_MS, self.mostly(topics, None))
        self.ask(request, version)

    @step(describe_log_dirs.DescribeLogDirsRequest)
    def describe_directories(self, version):
        def own(reply):
            return replace(reply, results=[self._own_topics(each) for each in reply.results])

        topics = [describe_log_dirs.DescribableLogDirTopic(*each) for each in self._partitions()]
        request = describe_log_dirs.DescribeLogDirsRequest(self.mostly(topics, None))
        self.ask(request, version, view=own)

    @step(directories.AlterReplicaLogDirsRequest)
    def move_between_directories(self, version):
        topics = [
            directories.AlterReplicaLogDirTopic(name, self.some_partitions())
            for name, _ in self.some_topics()
        ]
        target = directories.AlterReplicaLogDir(self.mostly(self.directory, "/none", "x"), topics)
        self.ask(directories.AlterReplicaLogDirsRequest([target]), version)

    def _names(self):
        stems = self.some(("a", "b", "c", self.pick("d.e", "d_e")))
        odd = ("", ".", self.name("a b"), self.name("ü"), self.name("x" * 250))
        return [self.mostly(self.name(stem), *odd) for stem in stems] * self.mostly(1, 2)

    def _is_creatable(self, name):
        return (
            name not in self.topic_ids
            and 1 < len(name) < 20
            and name[-1] != "ü"
            and " " not in name
        )

    def _partitions(self):
        return [(name, self.mostly(self.some_partitions(), [])) for name in self._names()]

    def _replicas(self):
        return self.mostly([1], [], [1, 1], [4040], [-1], [1, 4040])

    def _own_topics(self, reply):
        return replace(reply, topics=[each for each in reply.topics if self.is_own(each.name)])

    def _learn_topics(self):
        self.twins.settle()
        reply = self._own_topics(self.ask(metadata.MetadataRequest(None), view=self._own_topics))
        self.topic_ids = {topic.name: topic.topic_id for topic in reply.topics}
