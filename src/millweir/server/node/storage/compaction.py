"""Compaction, our own API: a leader passes on what was agreed, and asks how far we have come."""

from __future__ import annotations

from functools import partial

from millweir.protocol.messages.compaction import (
    CompactionReport,
    CompactionRequest,
    CompactionResponse,
)
from millweir.server.log.compaction.plan import Consensus
from millweir.server.node.call import Call
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.environment import Environment
from millweir.server.node.guard import nodes_only
from millweir.server.node.request_parts import Parts
from millweir.server.node.storage.cleaning import CompactionService
from millweir.server.replica.replicas import Replicas


def endpoint(env: Environment, replicas: Replicas, cleaner: CompactionService) -> Endpoint:
    return Endpoint(
        CompactionRequest,
        0,
        0,
        partial(handle, env, replicas, cleaner),
        nodes_only,
        Parts("partitions", "reports"),
    )


def handle(
    env: Environment,
    replicas: Replicas,
    cleaner: CompactionService,
    call: Call,
    request: CompactionRequest,
) -> CompactionResponse:
    reports = []
    for news in request.partitions:
        replica = replicas.by_id(news.topic_id, news.partition)
        if replica and not replica.is_leader and replica.leader_epoch == news.leader_epoch:
            state = cleaner.state_of(replica)
            state.consensus = Consensus(news.floor, news.wanted)
            report = state.report(env.clock.wall_ms())
            reports.append(CompactionReport(news.topic_id, news.partition, *report))
    return CompactionResponse(reports)
