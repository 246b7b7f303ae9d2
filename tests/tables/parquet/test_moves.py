"""Copies and moves within a bucket, and a directory's own objects."""

import pytest

from millweir.buckets.bucket import NoSuchObject
from millweir.buckets.opening import open_bucket


@pytest.mark.parametrize("store", ["s3", "directory"])
def test_a_move_takes_its_place_once(store, request, tmp_path):
    place = request.getfixturevalue("s3").url if store == "s3" else str(tmp_path)
    bucket, odd = open_bucket(place, "the test"), "a=é %2F+"
    bucket.put("old", b"1")
    bucket.copy("old", f"{odd}/x")
    bucket.copy(f"{odd}/x", f"{odd}/below/y")
    bucket.put("new", b"22")
    bucket.move("new", f"{odd}/x")
    with pytest.raises(NoSuchObject):
        bucket.move("new", f"{odd}/x")
    assert [each[:2] for each in bucket.objects()] == [("old", 1)]
    assert [each[:2] for each in bucket.objects(odd)] == [(f"{odd}/x", 2)]
    assert bucket.get(f"{odd}/below/y").data == b"1"
