"""Compaction, our own API: a leader passes on what was agreed, and asks how far we have come."""

from __future__ import annotations

from millweir.protocol.messages.compaction import (
    CompactionReport,
    CompactionRequest,
    CompactionResponse,
)
from millweir.server.log.compaction.plan import Consensus
from millweir.server.node.call import Call, serves
from millweir.server.node.parts import Parts
from millweir.server.node.storage.cleaning import CompactionService


@serves(CompactionRequest, 0, 0, Parts("partitions", "reports"))
def handle(call: Call, request: CompactionRequest) -> CompactionResponse:
    node = call.node
    service = node.service(CompactionService)
    reports = []
    for news in request.partitions:
        replica = node.replicas.by_id(news.topic_id, news.partition)
        if replica and not replica.is_leader and replica.leader_epoch == news.leader_epoch:
            standing = service.standing(replica)
            standing.consensus = Consensus(news.floor, news.wanted)
            report = standing.report(node.clock.wall_ms())
            reports.append(CompactionReport(news.topic_id, news.partition, *report))
    return CompactionResponse(reports)
