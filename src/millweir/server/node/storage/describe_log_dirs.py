"""DescribeLogDirs: the size of each partition here. v4 adds the volume's size and free space."""

from __future__ import annotations

from millweir.protocol.messages.describe_log_dirs import (
    DescribeLogDirsPartition,
    DescribeLogDirsRequest,
    DescribeLogDirsResponse,
    DescribeLogDirsResult,
    DescribeLogDirsTopic,
)
from millweir.server.node.call import Call, serves


@serves(DescribeLogDirsRequest, 1, 5)
async def handle(call: Call, request: DescribeLogDirsRequest) -> DescribeLogDirsResponse:
    node = call.node
    asked = set()
    for topic in request.topics or ():
        await call.step()
        for index in topic.partitions:
            await call.step()
            if node.replicas.get(topic.topic, index) is not None:
                asked.add((topic.topic, index))
    topics: dict[str, DescribeLogDirsTopic] = {}
    for replica in node.replicas:
        await call.step()
        if request.topics is None or (replica.topic, replica.index) in asked:
            described = DescribeLogDirsPartition(replica.index, replica.log.size)
            topics.setdefault(replica.topic, DescribeLogDirsTopic(replica.topic)).partitions.append(
                described
            )
    total_bytes, usable_bytes = node.disk.space()
    result = DescribeLogDirsResult(
        log_dir=node.options.data_dir,
        topics=list(topics.values()),
        total_bytes=total_bytes,
        usable_bytes=usable_bytes,
    )
    return DescribeLogDirsResponse(results=[result])
