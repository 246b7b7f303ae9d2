"""Known ways to get replication wrong, each planted in the real code by a monkeypatch."""

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.fetch import EpochEndOffset
from millweir.server.controller.partitions import TopicRules
from millweir.server.log.producers import Producers
from millweir.server.node.coordinator_runtime import CoordinatorRuntime
from millweir.server.node.fetch import delayed_fetch
from millweir.server.pending import Pending
from millweir.server.replica.flush_policy import FlushPolicy
from millweir.server.replica.leadership import Leadership
from millweir.server.replica.replica import Replica


def acknowledging_before_replication(patch):
    patch.setattr(Replica, "committed", lambda *_: Pending.of(ErrorCode.NONE))


def truncating_to_the_high_watermark(patch):
    """What Kafka did before KIP-101, whenever a follower got a new leader."""
    take_role = Replica.take_role

    def truncate_first(replica, state):
        if state.leader_epoch != replica.leader_epoch and state.leader != replica._environment.id:
            replica.log.truncate_to(replica.high_watermark)
            replica._flush_policy.after_truncation()
        return take_role(replica, state)

    patch.setattr(Replica, "take_role", truncate_first)


def truncating_by_length_and_not_by_epoch(patch):
    def by_length(replica, wanted):
        end = replica.log.end_offset
        return EpochEndOffset(wanted.last_fetched_epoch, end) if wanted.fetch_offset > end else None

    patch.setattr(delayed_fetch, "_divergence", by_length)


def trusting_a_replica_that_restarted_uncleanly(patch):
    patch.setattr(TopicRules, "distrust", lambda _, partition, __: partition)


def acknowledging_on_one_host_without_fsync(patch):
    after_append = FlushPolicy.after_append
    patch.setattr(FlushPolicy, "after_append", lambda self, must_last: after_append(self, False))


def committing_without_a_joining_replica(patch):
    propose = Leadership.propose

    def await_only_the_stored_isr(leadership, isr):
        propose(leadership, None)
        leadership.proposed = isr

    patch.setattr(Leadership, "propose", await_only_the_stored_isr)


def committing_with_too_few_replicas(patch):
    patch.setattr(Replica, "_has_min_isr", lambda _: True)


def not_recognising_a_retried_batch(patch):
    patch.setattr(Producers, "check_batch", lambda *_: None)


def answering_an_offset_commit_early(patch):
    append = CoordinatorRuntime._append

    def append_and_assume(runtime, batch, key):
        offset = append(runtime, batch, key)
        runtime._committed = runtime._written
        return offset

    patch.setattr(CoordinatorRuntime, "_append", append_and_assume)
