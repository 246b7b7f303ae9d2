"""AlterReplicaLogDirs: a node has one directory, so the only move is to where a replica is.

Kafka's reassignment tool asks for that when a plan names directories.
"""

from __future__ import annotations

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.alter_replica_log_dirs import (
    AlterReplicaLogDirPartitionResult,
    AlterReplicaLogDirsRequest,
    AlterReplicaLogDirsResponse,
    AlterReplicaLogDirTopicResult,
)
from millweir.server.node.call import Call, serves
from millweir.server.node.parts import Parts


@serves(AlterReplicaLogDirsRequest, 1, 2, Parts("dirs", "topics", "partitions", "results"))
def handle(call: Call, request: AlterReplicaLogDirsRequest) -> AlterReplicaLogDirsResponse:
    paths = {
        (topic.name, index): directory.path
        for directory in request.dirs
        for topic in directory.topics
        for index in topic.partitions
    }
    results: dict[str, list[AlterReplicaLogDirPartitionResult]] = {}
    for (name, index), path in paths.items():
        result = AlterReplicaLogDirPartitionResult(index)
        if path != call.node.options.data_dir:
            result.error_code = ErrorCode.LOG_DIR_NOT_FOUND
        elif call.node.replicas.get(name, index) is None:
            topic = call.node.image.topics.get(name)
            if topic is not None and 0 <= index < len(topic.partitions):
                result.error_code = ErrorCode.REPLICA_NOT_AVAILABLE
            else:
                result.error_code = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
        results.setdefault(name, []).append(result)
    topics = [AlterReplicaLogDirTopicResult(*each) for each in results.items()]
    return AlterReplicaLogDirsResponse(results=topics)
