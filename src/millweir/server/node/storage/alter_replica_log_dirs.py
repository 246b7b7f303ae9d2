"""AlterReplicaLogDirs: a node has one directory, so the only move is to where a replica is.

Kafka's reassignment tool asks for that when a plan names directories.
"""

from __future__ import annotations

from functools import partial

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.alter_replica_log_dirs import (
    AlterReplicaLogDirPartitionResult,
    AlterReplicaLogDirsRequest,
    AlterReplicaLogDirsResponse,
    AlterReplicaLogDirTopicResult,
)
from millweir.security.acls import Operation
from millweir.server.node.call import Call, Reply
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.environment import Environment
from millweir.server.node.guard import CLUSTER_DENIED, Guard
from millweir.server.node.request_parts import Parts
from millweir.server.replica.replicas import Replicas


def endpoint(env: Environment, replicas: Replicas) -> Endpoint:
    return Endpoint(
        AlterReplicaLogDirsRequest,
        1,
        2,
        partial(handle, env, replicas),
        authorize,
        Parts("dirs", "topics", "partitions", "results"),
    )


def handle(
    env: Environment, replicas: Replicas, call: Call, request: AlterReplicaLogDirsRequest
) -> AlterReplicaLogDirsResponse:
    paths = {
        (topic.name, index): directory.path
        for directory in request.dirs
        for topic in directory.topics
        for index in topic.partitions
    }
    results: dict[str, list[AlterReplicaLogDirPartitionResult]] = {}
    for (name, index), path in paths.items():
        result = AlterReplicaLogDirPartitionResult(index)
        if path != env.data_dir:
            result.error_code = ErrorCode.LOG_DIR_NOT_FOUND
        elif replicas.get(name, index) is None:
            topic = env.image.topics.get(name)
            if topic is not None and 0 <= index < len(topic.partitions):
                result.error_code = ErrorCode.REPLICA_NOT_AVAILABLE
            else:
                result.error_code = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
        results.setdefault(name, []).append(result)
    topics = [AlterReplicaLogDirTopicResult(*each) for each in results.items()]
    return AlterReplicaLogDirsResponse(results=topics)


def authorize(guard: Guard, request: AlterReplicaLogDirsRequest) -> Reply:
    if guard.cluster(Operation.ALTER):
        return guard.serve(request)
    results = [
        AlterReplicaLogDirTopicResult(
            topic.name,
            [AlterReplicaLogDirPartitionResult(i, CLUSTER_DENIED) for i in topic.partitions],
        )
        for directory in request.dirs
        for topic in directory.topics
    ]
    return AlterReplicaLogDirsResponse(results=results)
