"""What `Bucket` promises, of SeaweedFS, Azurite and a directory alike."""

import pickle
import socket
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from millweir.buckets.bucket import BucketError, NoSuchObject
from millweir.buckets.opening import NoConditionalWrites, open_bucket, require_conditional_writes
from tests.support.azurite import CONTAINER, azurite
from tests.support.s3 import DENY, FAIL, FAIL_AFTER, IGNORE_CONDITIONS, LOSE_REPLY


@pytest.fixture(scope="module")
def azure(tmp_path_factory):
    with azurite(tmp_path_factory.mktemp("azurite")) as text, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AZURE_STORAGE_CONNECTION_STRING", text)
        yield f"az://{CONTAINER}"


@pytest.fixture(params=["s3", "directory", pytest.param("azure", marks=pytest.mark.soak)])
def bucket(request, tmp_path, unique_name):
    place = f"file://{tmp_path}/a"
    if request.param == "s3":
        place = request.getfixturevalue("s3").url
    elif request.param == "azure":
        place = f"{request.getfixturevalue('azure')}/{unique_name}"
    return pickle.loads(pickle.dumps(open_bucket(place, "the test")))


def first(times, fault):
    calls = count()
    return lambda request: fault if next(calls) < times else None


def test_an_object_comes_back_whole_and_in_ranges(bucket):
    bucket.put("a/b", memoryview(b"0123456789"))
    assert bucket.get("a/b").data == b"0123456789"
    assert bucket.read("a/b", 2, 3) == b"234"
    assert bucket.read("a/b", 8, 100) == b"89"
    assert bucket.stat("a/b")[:2] == ("a/b", 10)


def test_a_missing_object_is_none_and_can_be_deleted(bucket):
    assert bucket.get("a") is None
    assert bucket.stat("a") is None
    assert list(bucket.list("a")) == []
    with pytest.raises(NoSuchObject):
        bucket.read("a", 0, 1)
    bucket.put("b", b"")
    bucket.delete(["a", "b"])
    assert list(bucket.list()) == []


def test_a_listing_keeps_to_its_directory(bucket):
    for key in ("t/1", "t/2", "t/3/x", "t2/1"):
        bucket.put(key, b"x")
    assert [each.key for each in bucket.list("t")] == ["t/1", "t/2", "t/3/x"]
    assert [each.key for each in bucket.list("t", after="t/1")] == ["t/2", "t/3/x"]
    assert [each.key for each in bucket.list(after="t/25")] == ["t/3/x", "t2/1"]
    assert list(bucket.directories()) == ["t", "t2"]
    assert list(bucket.directories("t")) == ["3"]


@pytest.mark.parametrize("key", ["city=São Paulo/a", "t=10%3A30/a", "a+b/c#d", "x=[1]/~a"])
def test_a_key_is_stored_as_it_is_spelled(bucket, key):
    bucket.put(key, b"x")
    assert [each.key for each in bucket.list()] == [key]
    assert bucket.get(key).data == b"x"
    bucket.delete([key])
    assert list(bucket.list()) == []


def test_each_race_of_writers_has_one_winner(bucket):
    version = None
    with ThreadPoolExecutor(3) as pool:
        for turn in range(2):
            tries = [f"{turn} {writer}".encode() for writer in range(3)]
            results = list(pool.map(bucket.swap, ["k"] * 3, tries, [version] * 3))
            [(winner, version)] = [each for each in zip(tries, results, strict=True) if each[1]]
            assert bucket.get("k") == (winner, version)


def test_an_object_that_was_deleted_is_not_replaced(bucket):
    version = bucket.swap("k", b"1", None)
    bucket.delete(["k"])
    assert bucket.swap("k", b"2", version) is None
    assert bucket.get("k") is None


@pytest.mark.parametrize("fault", [FAIL, FAIL_AFTER, LOSE_REPLY])
def test_a_conditional_write_outlasts_a_fault(s3, fault):
    bucket, version = open_bucket(s3.url, "the test"), None
    for data in (b"1", b"2"):
        with s3.faulty(first(1, fault)):
            version = bucket.swap("k", data, version)
        assert bucket.get("k") == (data, version)


def test_the_probe_passes_a_sound_store_and_leaves_nothing(bucket):
    require_conditional_writes(bucket, "_millweir")
    assert list(bucket.list()) == []


@pytest.mark.parametrize("header", ["if-match", "if-none-match"])
def test_a_store_that_ignores_a_condition_is_refused(s3, header):
    s3.fault = lambda request: IGNORE_CONDITIONS if header in request.headers else None
    with pytest.raises(NoConditionalWrites, match=s3.url):
        require_conditional_writes(open_bucket(s3.url, "the test"), "_millweir")
    assert s3.keys() == []


def test_a_store_that_does_not_answer_is_named_with_the_reason(s3):
    def failure(**options):
        with pytest.raises(BucketError) as caught:
            open_bucket(s3.url, "the test", options, patience_s=0.1).get("k")
        return str(caught.value)

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert failure(aws_endpoint=endpoint) == (
            f"cannot read {s3.url}/k: no answer from {endpoint} (Connection refused); "
            "check the endpoint and the network"
        )
    with s3.faulty(LOSE_REPLY):
        assert "(the connection was lost)" in failure()
    secure = s3.server.endpoint.replace("http:", "https:")
    assert f"TLS with {secure} fails" in failure(aws_endpoint=secure)


def test_a_failure_names_the_object_and_the_cause(s3):
    bucket = open_bucket(s3.url, "the test", patience_s=0.1)
    with s3.faulty(DENY), pytest.raises(BucketError, match=r"/k: .*credentials \(AccessDenied\)"):
        bucket.get("k")
    with s3.faulty(FAIL), pytest.raises(BucketError, match=r"/k: \S+ answers 503 .*\(SlowDown\)$"):
        bucket.put("k", b"")
    with pytest.raises(BucketError, match="there is no bucket nowhere"):
        open_bucket("s3://nowhere/a", "the test").get("k")
