"""Opens the bucket that a URL or a path names, and checks that commits can rest on it."""

import uuid
from collections.abc import Mapping
from pathlib import Path

from millweir.buckets.address import is_remote, parse_address
from millweir.buckets.bucket import Bucket, BucketError
from millweir.buckets.directory import DirectoryBucket
from millweir.failure import MillweirError
from millweir.paths import local_path

PATIENCE_S = 60
"""How long a request that fails is repeated."""


class NoConditionalWrites(BucketError):
    def __init__(self, bucket: Bucket) -> None:
        super().__init__(
            f"the store of {bucket} does not honour conditional writes (If-None-Match and"
            " If-Match), without which two writers lose each other's data; upgrade it, or use"
            " another store"
        )


def open_bucket(
    place: str,
    what: str,
    options: Mapping[str, str] = {},
    patience_s: float = PATIENCE_S,
    *,
    reads_back: bool = False,
) -> Bucket:
    """Asks the store nothing yet. `what` names the flag, option or key, for a message.

    `options`, such as `aws_endpoint`, come before those of the environment. A caller that
    `reads_back` all that it puts is spared S3's SHA-256 of it, which is most of a put's CPU time.
    """
    if is_remote(place):
        from millweir.buckets.cloud import CloudBucket

        return CloudBucket(parse_address(place, what), options, patience_s, reads_back)
    if not place.startswith("file://"):
        return DirectoryBucket(local_path(place, what))
    if not place.startswith("file:///"):
        raise MillweirError(f"{what} takes three slashes after file:, as in file:///data/lake")
    return DirectoryBucket(Path(place.removeprefix("file://")))


def require_conditional_writes(bucket: Bucket, directory: str) -> None:
    """Some stores take the conditions and write regardless. The probe is made in `directory`."""
    key = f"{directory}/probe-{uuid.uuid4().hex}"
    try:
        first = bucket.swap(key, b"1", None)
        is_sound = (
            first is not None
            and bucket.swap(key, b"2", None) is None
            and bucket.swap(key, b"3", first) is not None
            and bucket.swap(key, b"4", first) is None
        )
    except BucketError as error:
        if "501 Not Implemented" not in str(error):
            raise
        is_sound = False
    bucket.delete([key])
    if not is_sound:
        raise NoConditionalWrites(bucket)
