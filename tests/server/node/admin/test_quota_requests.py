import pytest

from millweir.protocol.errors import ErrorCode as E
from millweir.protocol.messages.alter_client_quotas import (
    AlterClientQuotasRequest,
    OpData,
    RequestEntityData,
    RequestEntryData,
)
from millweir.protocol.messages.describe_client_quotas import (
    ComponentData,
    DescribeClientQuotasRequest,
)

EXACT, DEFAULT, ANY = range(3)
RATE = "producer_byte_rate"


def alter(cluster, entity, *operations, version=None):
    entry = RequestEntryData(
        [RequestEntityData(*part) for part in entity], [OpData(*each) for each in operations]
    )
    return cluster.call_any(AlterClientQuotasRequest([entry]), version).entries[0].error_code


def describe(cluster, *components, strict=False, version=None):
    request = DescribeClientQuotasRequest([ComponentData(*each) for each in components], strict)
    return cluster.call_any(request, version)


def rates(cluster, *components, **options):
    entries = describe(cluster, *components, **options).entries
    return sorted(value.value for entry in entries for value in entry.values)


@pytest.mark.parametrize("version", [0, 1])
def test_a_quota_is_set_and_removed(cluster, unique_name, soon, version):
    entity, named = [("client-id", unique_name)], ("client-id", EXACT, unique_name)
    assert alter(cluster, entity, (RATE, 1000), version=version) == 0
    soon(lambda: rates(cluster, named, version=version) == [1000])
    assert alter(cluster, entity, (RATE, 0, True), version=version) == 0
    soon(lambda: describe(cluster, named, version=version).entries == [])


def test_a_filter_tells_named_default_and_absent_apart(cluster, unique_name, soon):
    user, named = ("user", unique_name), ("user", EXACT, unique_name)
    alter(cluster, [user], (RATE, 1))
    alter(cluster, [user, ("client-id", None)], (RATE, 2))
    alter(cluster, [user, ("client-id", "app")], (RATE, 3))
    soon(lambda: rates(cluster, named) == [1, 2, 3])
    assert rates(cluster, named, strict=True) == [1]
    assert rates(cluster, named, ("client-id", DEFAULT, None)) == [2]
    assert rates(cluster, named, ("client-id", EXACT, "app")) == [3]
    assert rates(cluster, named, ("client-id", ANY, None)) == [2, 3]


@pytest.mark.parametrize(
    ("entity", "operation"),
    [
        ([], (RATE, 1)),
        ([("tenant", "a")], (RATE, 1)),
        ([("user", "")], (RATE, 1)),
        ([("user", "nobody")], ("bytes", 1)),
        ([("user", "nobody")], (RATE, 0)),
        ([("user", "nobody")], (RATE, -1)),
        ([("user", "nobody")], (RATE, 1.5)),
        ([("user", "nobody")], (RATE, float("inf"))),
    ],
)
def test_a_bad_quota_is_refused(cluster, entity, operation):
    assert alter(cluster, entity, operation) == E.INVALID_REQUEST


@pytest.mark.parametrize(
    ("components", "code"),
    [
        ([("tenant", ANY, None)], E.UNSUPPORTED_VERSION),
        ([("user", EXACT, None)], E.INVALID_REQUEST),
        ([("user", DEFAULT, "a")], E.INVALID_REQUEST),
        ([("user", ANY, None), ("user", ANY, None)], E.INVALID_REQUEST),
        ([("user", ANY, None), ("ip", ANY, None)], E.INVALID_REQUEST),
    ],
)
def test_a_bad_filter_is_refused(cluster, components, code):
    assert describe(cluster, *components).error_code == code
