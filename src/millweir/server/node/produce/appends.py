"""Appending a Produce's batches: each partition's result, and when the reply may go.

A batch is checked on the serving thread while that is quick, and else on another. Only the serving
thread appends.
"""

from __future__ import annotations

from functools import partial
from typing import Any, TypeAlias

from millweir.protocol.errors import ErrorCode, KafkaError, error_name
from millweir.protocol.messages.produce import (
    LeaderIdAndEpoch,
    NodeEndpoint,
    PartitionProduceResponse,
    ProduceRequest,
    ProduceResponse,
)
from millweir.records.batch import ATTRIBUTES_AT, CODEC_MASK, PREFIX_SIZE, BatchHeader
from millweir.records.codecs import MAX_PLAIN_SIZE_OF_REQUEST, NONE, decompressed_so_far
from millweir.records.errors import OverAllowance
from millweir.server.log import admission
from millweir.server.log.config import LogConfig
from millweir.server.node.call import Call, Hangup
from millweir.server.node.cluster_view import LeaderHints
from millweir.server.node.delayed_replies import (
    FSYNC_TIMEOUT_MS,
    PartitionOutcome,
    delayed_reply,
    timeout_with_fsync,
)
from millweir.server.node.environment import Environment
from millweir.server.node.produce.refused_records import NAMES_RECORDS, name_records
from millweir.server.node.side_jobs import SideJobs
from millweir.server.pending import Pending
from millweir.server.replica.replica import Replica

Waits: TypeAlias = list[tuple[PartitionOutcome, Pending[ErrorCode]]]
Batch: TypeAlias = bytearray | memoryview
Admitted: TypeAlias = tuple[Batch, BatchHeader]

FLAGS_AT = ATTRIBUTES_AT + 1
MAX_INLINE_PLAIN = 2 << 20
"""What the serving thread decompresses for one request, and the largest batch that it checks."""
MAX_INLINE_RECOMPRESSED = 128 << 10
"""The same where the topic has another codec. gzip may manage only 10 MB a second."""

_WITHOUT_START_OFFSET = (
    ErrorCode.CORRUPT_MESSAGE,
    ErrorCode.KAFKA_STORAGE_ERROR,
    ErrorCode.MESSAGE_TOO_LARGE,
    ErrorCode.NOT_LEADER_OR_FOLLOWER,
    ErrorCode.RECORD_LIST_TOO_LARGE,
)


def admit_inline(batch: Batch, config: LogConfig, now_ms: int, spent: int) -> Admitted:
    """Check a batch on the serving thread, after `spent` bytes of its request were decompressed.

    Raises `OverAllowance` if that would take long, as would naming its refused records.
    """
    codec = batch[FLAGS_AT] & CODEC_MASK
    recompresses = admission.recompresses(codec, config)
    allowance = (MAX_INLINE_RECOMPRESSED if recompresses else MAX_INLINE_PLAIN) - spent
    if len(batch) > (allowance if codec or recompresses else MAX_INLINE_PLAIN):
        raise OverAllowance
    try:
        return admission.admit(batch, config, now_ms, allowance)
    except KafkaError as error:
        if error.code in NAMES_RECORDS:
            raise OverAllowance from None
        raise


def admit_now(call: Call, replica: Replica, batch: Batch) -> Admitted:
    """As `admit_inline`, and counts the work against the request."""
    config, before = replica.log.config, decompressed_so_far()
    try:
        return admit_inline(batch, config, call.clock.wall_ms(), call.spent)
    finally:
        is_counted = batch[FLAGS_AT] & CODEC_MASK or not admission.recompresses(NONE, config)
        call.spent += decompressed_so_far() - before if is_counted else len(batch)


async def admit(
    jobs: SideJobs, call: Call, replica: Replica, batch: Batch, result: PartitionProduceResponse
) -> Admitted | KafkaError:
    """Check a batch, on a thread if need be. Its memory must stay as it is meanwhile."""
    if batch[FLAGS_AT] & CODEC_MASK and call.spent >= MAX_PLAIN_SIZE_OF_REQUEST:
        message = f"the request decompresses to more than {MAX_PLAIN_SIZE_OF_REQUEST >> 20} MiB"
        return KafkaError(ErrorCode.MESSAGE_TOO_LARGE, message)
    try:
        return admit_now(call, replica, batch)
    except KafkaError as error:
        return error.with_traceback(None)
    except OverAllowance:
        pass

    job = partial(_admit_on_thread, batch, replica.log.config, call.clock.wall_ms(), result)
    admitted, decompressed = await jobs.batches.run(job)
    if jobs.is_stopped:
        raise Hangup("the node is stopping")
    call.spent += decompressed
    call.is_large |= bool(result.record_errors)
    return admitted


def _admit_on_thread(
    batch: Batch, config: LogConfig, now_ms: int, result: PartitionProduceResponse
) -> tuple[Admitted | KafkaError, int]:
    before = decompressed_so_far()
    try:
        return admission.admit(batch, config, now_ms), decompressed_so_far() - before
    except KafkaError as error:
        decompressed = decompressed_so_far() - before
        refuse(result, error)
    name_records(result, batch, config, now_ms)
    return KafkaError(ErrorCode(result.error_code), result.error_message), decompressed


def append(
    call: Call, replica: Replica, batch: Batch, acks: int, result: PartitionProduceResponse
) -> Pending[ErrorCode] | None:
    """Returns what the acknowledgement must still wait for. On `OverAllowance`, `admit` it."""
    try:
        size, header = len(batch), None
        if (
            batch[FLAGS_AT] & CODEC_MASK
            or size > MAX_INLINE_PLAIN
            or replica.log.config.compression_type != "producer"
        ):
            stored, header = admit_now(call, replica, batch)
        else:
            stored = batch
        appended = replica.append(stored, acks_all=acks < 0, from_client=True, header=header)
    except KafkaError as error:
        if error.code in NAMES_RECORDS:
            raise OverAllowance from None
        explain_refusal(replica, batch, error, result)
        raise
    base_offset, last_offset, result.log_append_time_ms, _ = appended
    result.base_offset = base_offset
    result.log_start_offset = replica.log.partition_start
    return account(replica, base_offset, last_offset + 1, size, acks)


def append_admitted(
    replica: Replica,
    batch: Batch,
    admitted: Admitted | KafkaError,
    acks: int,
    result: PartitionProduceResponse,
) -> Pending[ErrorCode] | None:
    """As `append`, with what `admit` made of the batch."""
    if isinstance(admitted, KafkaError):
        explain_refusal(replica, batch, admitted, result)
        raise KafkaError(admitted.code, admitted.message)
    stored, header = admitted
    try:
        appended = replica.append(stored, acks_all=acks < 0, from_client=True, header=header)
    except KafkaError as error:
        explain_refusal(replica, batch, error, result)
        raise
    base_offset, last_offset, result.log_append_time_ms, _ = appended
    result.base_offset = base_offset
    result.log_start_offset = replica.log.partition_start
    return account(replica, base_offset, last_offset + 1, len(batch), acks)


def account(
    replica: Replica, base_offset: int, end_offset: int, size: int, acks: int
) -> Pending[ErrorCode] | None:
    """Count an appended batch. Returns what its acknowledgement must still wait for."""
    traffic = replica.traffic
    traffic.records_in += end_offset - base_offset
    traffic.bytes_in += size
    if acks < 0:
        return replica.committed(end_offset) if replica.high_watermark < end_offset else None
    return replica.written(end_offset) if acks else None


def explain_refusal(
    replica: Replica, batch: Batch, error: KafkaError, result: PartitionProduceResponse
) -> None:
    refuse(result, error)
    if error.code not in _WITHOUT_START_OFFSET and _is_one_batch(batch):
        result.log_start_offset = replica.log.partition_start


def refuse(result: PartitionProduceResponse, error: KafkaError) -> None:
    result.error_code = error.code
    result.error_message = error.message


def reply(
    env: Environment,
    call: Call,
    request: ProduceRequest,
    response: ProduceResponse,
    waits: Waits,
    may_have_failed: bool,
) -> ProduceResponse | Pending[Any] | None:
    if not request.acks:
        if may_have_failed:
            _hang_up_on_error(response)
        return None
    if waits:
        call.exclusive, call.waits = False, len(waits)
        finish = partial(_with_hints, env, call, response)
        if (timeout_ms := request.timeout_ms) < FSYNC_TIMEOUT_MS:
            names = [data.name for data in request.topic_data]
            timeout_ms = timeout_with_fsync(env.image, timeout_ms, names)
        return delayed_reply(call.clock, timeout_ms, waits, finish)
    return _with_hints(env, call, response) if may_have_failed else response


def _is_one_batch(batch: Batch) -> bool:
    return PREFIX_SIZE + int.from_bytes(batch[PREFIX_SIZE - 4 : PREFIX_SIZE]) == len(batch)


def _hang_up_on_error(response: ProduceResponse) -> None:
    """With acks=0 a closed connection is the only way to tell the client."""
    for topic in response.responses:
        for result in topic.partition_responses:
            if result.error_code:
                raise Hangup(f"a write with acks=0 failed with {error_name(result.error_code)}")


def _with_hints(env: Environment, call: Call, response: ProduceResponse) -> ProduceResponse:
    hints = None
    for topic in response.responses:
        for result in topic.partition_responses:
            if result.error_code:
                hints = hints or LeaderHints(env, call)
                leader = hints.leader_of(topic.name, result.index, result.error_code)
                result.current_leader = LeaderIdAndEpoch(*leader)
    if hints is not None:
        response.node_endpoints = [NodeEndpoint(*found) for found in hints.endpoints.values()]
    return response
