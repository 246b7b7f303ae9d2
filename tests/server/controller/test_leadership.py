"""Who leads a partition as its replicas come and go."""

import pytest

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.elect_leaders import ElectLeadersRequest, TopicPartitions
from millweir.server.controller.commands import Identity, Register
from millweir.server.controller.elections import (
    PREFERRED,
    UNCLEAN,
    elect_leaders,
    restore_preferred_leaders,
)
from tests.server.controller.model import SESSION_MS, TOPIC, Model

NOBODY = -1


@pytest.fixture
def model():
    model = Model()
    model.create((1, 2, 3))
    return model


def elect(model, kind):
    response = model.admin(elect_leaders, ElectLeadersRequest(kind, [TopicPartitions(TOPIC, [0])]))
    return response.replica_election_results[0].partition_result[0].error_code


def test_three_replicas_need_two_in_sync(model):
    assert model.partition.min_isr == 2


@pytest.mark.parametrize("how", [Model.kill, Model.stop])
def test_the_next_replica_in_sync_leads_in_a_new_epoch(model, how):
    model.set_isr(1, 3)
    how(model, 1)
    assert model.roles == (3, {3}, {1})
    assert model.partition.leader_epoch == 1


def test_losing_a_follower_starts_no_new_epoch(model):
    model.kill(2)
    assert model.roles == (1, {1, 3}, set())
    assert model.partition.leader_epoch == 0


def test_those_who_leave_a_too_small_isr_stay_eligible_until_it_is_large_enough(model):
    model.kill(3)
    model.kill(2)
    assert model.roles == (1, {1}, {2})
    model.start(3)
    model.set_isr(1, 3)
    assert model.roles == (1, {1, 3}, set())


def test_an_eligible_replica_leads_after_a_clean_restart_and_a_stale_one_does_not(model):
    for node in (3, 2, 1):
        model.stop(node)
    model.start(3, clean=True, log=(5, (0, 0)))
    assert model.roles == (NOBODY, set(), {1, 2})
    model.start(2, clean=True)
    assert model.roles == (2, {2}, {1})


@pytest.mark.parametrize("restart", [{}, {"clean": True, "wiped": True}])
def test_a_replica_that_may_have_lost_records_gives_way_to_one_that_has_not(model, restart):
    model.stop(3)
    model.stop(2)
    model.kill(1)
    model.start(1, log=(0,), **restart)
    assert model.roles == (NOBODY, set(), {2})
    model.start(2, clean=True)
    assert model.partition.leader == 2


def test_a_leader_that_restarts_before_it_is_missed_loses_its_place(model):
    model.start(1)
    assert model.roles == (2, {2, 3}, set())


@pytest.mark.parametrize(
    ("logs", "winner"),
    [
        ([(7, (0, 0)), (9, (0, 0)), (8, (0, 0))], 2),
        ([(9, (0, 0)), (0,), (0,)], 1),
        ([(5, (0, 0)), (5, (0, 0)), (6, (0, 0), (1, 5))], 3),
    ],
)
def test_after_all_crash_the_best_log_leads_once_all_are_back(model, logs, winner):
    model.kill(1, 2, 3)
    for node, log in enumerate(logs, 1):
        assert model.partition.leader == NOBODY
        model.start(node, log=log)
    assert model.roles[:2] == (winner, {winner})


def test_of_those_last_known_one_that_left_earlier_must_continue_the_later_ones_logs():
    model = Model("aab")
    model.create((1, 2, 3))
    model.kill(3)
    model.kill(1, 2)
    model.start(2, log=(9, (0, 0)))
    model.start(1, log=(0,), wiped=True)
    assert model.partition.leader == NOBODY
    model.start(3, log=(6, (0, 0), (1, 5)))
    assert model.partition.leader == 2


@pytest.mark.parametrize("how", ["never", "by config", "on request"])
def test_a_stale_replica_leads_only_if_that_is_asked_for(how):
    model = Model()
    unclean = {"unclean.leader.election.enable": "true"} if how == "by config" else {}
    model.create((1, 2, 3), configs=unclean)
    model.set_isr(1, 2)
    model.kill(1, 2)
    model.beat(3, log=(4, (0, 0)))
    if how == "on request":
        assert elect(model, UNCLEAN) == ErrorCode.NONE
    assert model.roles == ((NOBODY, set(), {1, 2}) if how == "never" else (3, {3}, set()))


def test_the_preferred_replica_leads_again_only_once_it_is_in_sync(model):
    assert elect(model, PREFERRED) == ErrorCode.ELECTION_NOT_NEEDED
    model.kill(1)
    model.start(1)
    assert elect(model, PREFERRED) == ErrorCode.PREFERRED_LEADER_NOT_AVAILABLE
    assert restore_preferred_leaders(model.context).records == []
    model.set_isr(1, 2, 3)
    model.apply(restore_preferred_leaders(model.context).records)
    assert (model.partition.leader, model.partition.leader_epoch) == (1, 2)


def test_a_follower_that_restarted_since_it_caught_up_is_kept_out_for_good(model):
    model.set_isr(1, 2)
    proposal = model.proposal(1, 2, 3)
    model.start(3, wiped=True)
    assert model.run(proposal).codes == (ErrorCode.INELIGIBLE_REPLICA,)
    assert model.run(proposal).codes == (ErrorCode.INVALID_UPDATE_VERSION,)
    assert model.roles == (1, {1, 2}, set())


def test_a_deposed_leader_cannot_change_the_isr(model):
    proposal = model.proposal(1)
    model.kill(1)
    assert model.run(proposal).codes == (ErrorCode.FENCED_LEADER_EPOCH,)
    model.start(1)
    assert model.run(proposal).codes == (ErrorCode.STALE_BROKER_EPOCH,)


def test_a_silent_node_is_fenced_after_a_session_and_unfenced_by_a_heartbeat(model):
    for _ in range(SESSION_MS // 1000):
        assert not model.image.brokers[1].fenced
        model.sessions.advance(1000, 1000)
        model.beat(2)
        model.beat(3)
    assert model.roles == (2, {2, 3}, set())
    model.beat(1)
    assert not model.image.brokers[1].fenced


def test_a_controller_that_was_itself_stalled_blames_nobody(model):
    model.sessions.advance(10 * SESSION_MS, 250)
    model.kill(2)  # It hung up because it had given up waiting.
    assert model.roles == (1, {1, 2, 3}, set())


def test_a_new_node_waits_until_the_nodes_of_an_earlier_controller_are_heard_or_fenced():
    model = Model("ab")
    model.sessions.of(model.image.brokers[2]).heartbeats = 0  # as after an election
    newcomer = Register(Identity(3, "n3", 9092, False, "c", None, b"3", None, -1), b"3", -1)
    assert model.run(newcomer).error == ErrorCode.REBALANCE_IN_PROGRESS
    model.beat(2)
    assert model.run(newcomer).error == ErrorCode.NONE
