"""CommitSink: the transactions of a micro-batch's tasks end as one."""

import pytest

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.commit_sink import CommitSinkRequest, SinkMember
from millweir.server.coordination import partition_for
from tests.support.wire_transactions import WireProducer, committed_values, settled

pytestmark = pytest.mark.millweir_only


def attempt(topic, name):
    producer = WireProducer(topic, f"millweir-sink/{topic.name}/{name}", protocol=2)
    producer.write(name.encode())
    return producer


def finish(topic, batch_id, *producers, commit=True):
    members = [SinkMember(each.name, each.id, each.epoch) for each in producers]
    request = CommitSinkRequest(f"millweir-sink/{topic.name}/", batch_id, commit, members)
    return settled(lambda: topic.connection.call(request, 0))


def test_all_ids_of_a_sink_have_one_coordinator():
    def places(prefix):
        return {partition_for(f"{prefix}/job/{task}", 50) for task in ["", *range(20)]}

    assert len(places("millweir-sink")) == 1
    assert len(places("other")) > 10


def test_the_winning_attempts_commit_and_the_others_abort(topic):
    first, _, second = (attempt(topic, name) for name in ("a", "lost", "b"))
    assert finish(topic, 0, first, second).last_batch_id == 0
    assert committed_values(topic) == [b"a", b"b"]
    assert finish(topic, 0, first, second).error_code == 0


def test_a_batch_that_runs_again_is_dropped(topic):
    finish(topic, 3, attempt(topic, "once"))
    assert finish(topic, 3, attempt(topic, "twice")).last_batch_id == 3
    finish(topic, 4, attempt(topic, "next"))
    assert committed_values(topic) == [b"once", b"next"]


def test_one_fenced_member_aborts_them_all(topic):
    first, second = attempt(topic, "a"), attempt(topic, "b")
    WireProducer(topic, second.name, protocol=2)
    assert finish(topic, 0, first, second).error_code == ErrorCode.PRODUCER_FENCED
    first.await_state("CompleteAbort")
    assert committed_values(topic) == []


def test_an_id_outside_the_sink_is_refused(topic, newer):
    assert finish(topic, 0, newer).error_code == ErrorCode.INVALID_REQUEST
