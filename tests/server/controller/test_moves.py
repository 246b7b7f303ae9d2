"""A reassignment from its start to its end, or to its cancelling."""

import pytest

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages import alter_partition_reassignments as wire
from millweir.server.controller.admin.reassignments import alter_reassignments
from tests.server.controller.model import TOPIC, Model


@pytest.fixture
def model():
    model = Model("abcde")
    model.create((1, 2, 3))
    return model


def move(model, replicas):
    topics = [wire.ReassignableTopic(TOPIC, [wire.ReassignablePartition(0, replicas)])]
    request = wire.AlterPartitionReassignmentsRequest(topics=topics)
    return model.admin(alter_reassignments, request).responses[0].partitions[0].error_code


def shape(model):
    return model.partition.replicas, model.partition.adding, model.partition.removing


def test_old_replicas_stay_until_all_the_new_are_in_sync(model):
    move(model, [4, 5, 3])
    model.set_isr(1, 2, 3, 4)
    assert shape(model) == ((4, 5, 3, 1, 2), (4, 5), (1, 2))
    model.set_isr(1, 2, 3, 4, 5)
    assert shape(model) == ((4, 5, 3), (), ())
    assert model.roles == (4, {3, 4, 5}, set())


def test_a_move_does_not_finish_with_too_few_in_sync(model):
    model.kill(2)
    assert move(model, [2]) == ErrorCode.NONE
    assert model.partition.leader == 1
    assert 1 in model.partition.removing


def test_cancelling_leaves_the_old_replicas(model):
    assert move(model, None) == ErrorCode.NO_REASSIGNMENT_IN_PROGRESS
    move(model, [1, 4, 5])
    model.set_isr(1, 2, 3, 4)
    assert move(model, None) == ErrorCode.NONE
    assert shape(model) == ((1, 2, 3), (), ())
    assert model.roles == (1, {1, 2, 3}, set())


def test_cancelling_is_refused_if_only_new_replicas_hold_everything():
    model = Model("abcde")
    model.create((1,))
    move(model, [2, 3])
    model.set_isr(1, 2)
    model.kill(1)
    assert move(model, None) == ErrorCode.INVALID_REPLICA_ASSIGNMENT


def test_a_new_target_drops_the_replicas_that_never_caught_up(model):
    move(model, [1, 2, 4])
    move(model, [1, 2, 5])
    assert shape(model) == ((1, 2, 5, 3), (5,), (3,))


def test_raising_the_replication_raises_the_minimum_only_at_the_end():
    model = Model()
    model.create((1,))
    move(model, [1, 2, 3])
    assert model.partition.min_isr == 1
    model.set_isr(1, 2, 3)
    assert model.partition.min_isr == 2


@pytest.mark.parametrize("replicas", [[], [1, 1, 2], [1, 2, 9]])
def test_an_impossible_target_is_refused(model, replicas):
    assert move(model, replicas) == ErrorCode.INVALID_REPLICA_ASSIGNMENT
    assert shape(model) == ((1, 2, 3), (), ())
