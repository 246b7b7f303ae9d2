"""The image follows the metadata log by entries or by snapshots, and says what changed."""

import pytest

from millweir.failure import MillweirError
from millweir.server.metadata.credentials import Credential
from millweir.server.metadata.image import ClusterImage
from millweir.server.metadata.records import (
    AclChanged,
    Controller,
    ControllerChanged,
    Partition,
    PartitionChanged,
    TopicCreated,
    TopicDeleted,
    UserChanged,
    encode,
)
from tests.support.security import acl

OLD, NEW = b"o" * 16, b"n" * 16
LED, LEADERLESS = Partition((1,), (1,), leader=1), Partition((1,), ())


def image_of(*records):
    """Each record is an entry of its own."""
    image = ClusterImage()
    image.apply(encode([record]) for record in records)
    return image


def created(topic_id):
    return TopicCreated("t", topic_id, [LED, LEADERLESS], {})


def elected(position, incarnation):
    return ControllerChanged(Controller(1, position, "host", 9092, b"", incarnation))


def test_a_topic_that_is_made_again_leaves_nothing_of_the_old_one():
    image = image_of(created(OLD))
    changes = image.apply(
        [encode([PartitionChanged(OLD, 0, LEADERLESS), TopicDeleted(OLD), created(NEW)])]
    )
    assert [topic.id for topic in changes.deleted_topics] == [OLD]
    assert changes.partitions == [(NEW, 0), (NEW, 1)]
    assert (list(image.leaderless), image.partition_count) == ([(NEW, 1)], 2)


def test_a_snapshot_reports_the_topics_that_were_deleted_meanwhile():
    behind, ahead = image_of(created(OLD)), image_of(created(OLD), TopicDeleted(OLD), created(NEW))
    changes = behind.restore(ahead.position, ahead.snapshot())
    assert [topic.id for topic in changes.deleted_topics] == [OLD]
    assert vars(behind) == vars(ahead)


@pytest.mark.parametrize(
    "other",
    [
        pytest.param([elected(1, b"a")], id="an older position"),
        pytest.param([elected(1, b"a"), elected(2, b"c"), created(NEW)], id="another history"),
    ],
)
def test_a_snapshot_that_does_not_continue_the_image_is_refused(other):
    image, offered = image_of(elected(1, b"a"), elected(2, b"b")), image_of(*other)
    with pytest.raises(MillweirError, match="older than the data directory"):
        image.restore(offered.position, offered.snapshot())
    assert (image.position, image.controller.incarnation) == (2, b"b")


def test_a_second_topic_under_one_name_trips_an_assertion():
    with pytest.raises(AssertionError, match="THE_INDEXES_AGREE"):
        image_of(created(OLD), created(NEW))


def test_a_snapshot_keeps_users_and_acls():
    image, restored = ClusterImage(), ClusterImage()
    entry, credentials = acl("a", "read", "topic", "t"), {1: Credential(b"s", 4096, b"k", b"v")}
    image.apply([encode([AclChanged(entry, True), UserChanged("a", credentials)])])
    changes = restored.restore(1, image.snapshot())
    assert (list(restored.acls), restored.users) == ([entry], {"a": credentials})
    assert changes.acls and changes.users
