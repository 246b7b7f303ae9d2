"""Vitals, our own API: a node's measurements and its groups' lag. See `monitoring.reports`."""

from __future__ import annotations

from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from millweir.protocol.errors import MalformedMessage
from millweir.protocol.messages.vitals import VitalsRequest, VitalsResponse
from millweir.security.acls import Operation
from millweir.server.node.call import Call, Reply
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.guard import CLUSTER_DENIED, GROUP_DENIED, Guard, refusal
from millweir.server.node.monitoring.lag import LagWatch
from millweir.server.node.monitoring.monitor import Monitor
from millweir.server.node.monitoring.reports import (
    SUPER_USER,
    Locate,
    Question,
    ReadLag,
    ReadNode,
    Viewer,
)
from millweir.server.tasks import Steps, spawn

MAX_QUESTION_BYTES = 128 * 1024

_decode = msgspec.msgpack.Decoder(Question).decode
_encode = msgspec.msgpack.Encoder().encode


def endpoint(monitor: Monitor) -> Endpoint:
    return Endpoint(VitalsRequest, 0, 0, partial(handle, monitor), partial(authorize, monitor))


async def handle(monitor: Monitor, call: Call, request: VitalsRequest) -> VitalsResponse:
    return await answer(monitor, call, question_in(request), SUPER_USER)


def question_in(request: VitalsRequest) -> Question:
    if len(request.question) > MAX_QUESTION_BYTES:
        raise MalformedMessage(f"a question about vitals holds over {MAX_QUESTION_BYTES} bytes")
    try:
        question: Question = _decode(request.question)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise MalformedMessage(f"a question about vitals is malformed: {error}") from None
    return question


async def answer(
    monitor: Monitor, call: Call, question: Question, viewer: Viewer
) -> VitalsResponse:
    steps = Steps(call.clock)
    report: object
    match question:
        case ReadNode():
            whole = await monitor.report(question, viewer, steps)
            topics = {name: await _packed(each, steps) for name, each in whole.topics.items()}
            report = replace(whole, topics=topics)
        case ReadLag():
            report = await _read_lag(monitor.lag, question, viewer, steps)
        case Locate():
            report = [await monitor.positions.locate(*each, steps) for each in question.offsets]
    return VitalsResponse(report=_encode(report))


async def _read_lag(
    watch: LagWatch, question: ReadLag, viewer: Viewer, steps: Steps
) -> list[msgspec.Raw]:
    if question.group is not None:
        await watch.measure(question.group)
    found = []
    for name in list(watch.lags) if question.group is None else [question.group]:
        lag = await watch.report(name, question.history, viewer, steps)
        if lag is not None:
            partitions = [await _packed(each, steps) for each in lag.partitions]
            whole = replace(lag, partitions=partitions)
            found.append(await _packed(whole, steps, 1 + len(lag.history) // 10))
    return found


async def _packed(part: Any, steps: Steps, work: int = 1) -> msgspec.Raw:
    """A large report is encoded part by part, since in one call it would hold the thread."""
    await steps.take(work)
    return msgspec.Raw(_encode(part))


def authorize(monitor: Monitor, guard: Guard, request: VitalsRequest) -> Reply:
    match question := question_in(request):
        case ReadLag(group=str(group)) if not guard.group(Operation.DESCRIBE, group):
            return refusal(request, GROUP_DENIED)
        case ReadNode() if not guard.cluster(Operation.DESCRIBE):
            return refusal(request, CLUSTER_DENIED)
        case Locate() if not guard.cluster(Operation.CLUSTER_ACTION):
            return refusal(request, CLUSTER_DENIED)
    viewer = Viewer(
        sees_topic=partial(guard.topic, Operation.DESCRIBE, quiet=True),
        sees_group=partial(guard.group, Operation.DESCRIBE, quiet=True),
    )
    return spawn(guard.call.clock, answer(monitor, guard.call, question, viewer))
