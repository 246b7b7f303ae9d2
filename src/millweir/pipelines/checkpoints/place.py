"""In the user's process: decides who keeps a checkpoint whose place is a URL.

Spark does, if it has a jar for that store. Otherwise it works in a local directory, of which a
`CheckpointCopy` is in the bucket.
"""

import atexit
import re
import threading
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from millweir.buckets.address import is_remote, parse_address
from millweir.buckets.opening import open_bucket
from millweir.failure import MillweirError
from millweir.pipelines.checkpoints.copy import CHECKPOINT_URL, MANIFEST, CheckpointCopy
from millweir.pipelines.credentials import has_jvm, s3a_settings, storage_options
from millweir.pipelines.scratch import scratch_directory

_NO_JAR = re.compile(
    r"No (Abstract)?FileSystem (configured )?for scheme|\.hadoop\.fs\.\S+ not found"
)
_SAVE_EVERY_S = 1


class _Saver:
    """Saves in the background, besides the save before each batch's rows are committed.

    It saves a finished batch, so that a later run need not repeat it. It also saves where the first
    batch starts: if that batch fails, a stream that began at `latest` must not begin later still.
    """

    def __init__(self, copy: CheckpointCopy) -> None:
        self.copy = copy
        self._saved = self._progress()
        threading.Thread(target=self._run, daemon=True).start()
        atexit.register(self._close)

    def _run(self) -> None:
        while True:
            time.sleep(_SAVE_EVERY_S)
            self._save()

    def _close(self) -> None:
        self._save()
        self.copy.discard()

    def _save(self) -> None:
        if (progress := self._progress()) != self._saved:
            with suppress(MillweirError, OSError):  # the next batch's own save reports it
                self.copy.save()
            self._saved = progress

    def _progress(self) -> set[Path]:
        return {*self.copy.directory.glob("commits/[0-9]*"), *self.copy.directory.glob("offsets/0")}


_savers: dict[Path, _Saver] = {}


def is_bucket(place: str) -> bool:
    """And not a path, or a URL such as hdfs:// that only Spark can read."""
    with suppress(MillweirError):
        return bool(parse_address(place, "checkpointLocation"))
    return False


def url_of(spark: Any, options: Mapping[str, str]) -> str | None:
    """A stream's checkpoint, as Spark would choose it, unless that is a path."""
    place = options.get("checkpointlocation")
    if place is None and (root := spark.conf.get("spark.sql.streaming.checkpointLocation", None)):
        place = f"{root.rstrip('/')}/{options.get('queryname') or uuid.uuid4()}"
    return place if place and is_remote(place) else None


def is_left_to_spark(spark: Any, url: str) -> bool:
    """If Spark has a jar for the store, unless the checkpoint began as a copy."""
    if not has_jvm(spark):
        return True
    manifest = spark._jvm.org.apache.hadoop.fs.Path(f"{url.rstrip('/')}/{MANIFEST}")
    try:
        files = manifest.getFileSystem(spark._jsparkSession.sessionState().newHadoopConf())
    except Exception as error:
        if _NO_JAR.search(str(error)):
            return False
        raise
    return not files.exists(manifest)


def take_over(spark: Any, url: str) -> CheckpointCopy:
    """Fills a local directory from the bucket, and keeps saving it until this process ends."""
    bucket = open_bucket(url, "checkpointLocation", storage_options(s3a_settings(spark), url))
    copy = CheckpointCopy(working_directory(url), bucket)
    copy.take_over(takes_state=bool(re.match(r"local(\[|$)", spark.sparkContext.master)))
    if copy.directory not in _savers:
        _savers[copy.directory] = _Saver(copy)
    _savers[copy.directory].copy = copy
    return copy


def options_for(url: str) -> dict[str, str]:
    """What a write needs in place of `checkpointLocation`, if this process has taken that over."""
    if not is_bucket(url) or working_directory(url) not in _savers:
        return {}
    # Not `as_uri`: Hadoop would take its %20 literally.
    return {"checkpointLocation": f"file:{working_directory(url)}", CHECKPOINT_URL: url}


def working_directory(url: str) -> Path:
    home, unique = _home()
    return home / uuid.uuid5(unique, open_bucket(url, "checkpointLocation").url).hex


@contextmanager
def explained(url: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # py4j's or Spark Connect's
        if not _NO_JAR.search(str(error)):
            raise
        raise MillweirError(
            f"Spark has no jar for a checkpoint at {url.partition(':')[0]}://, and millweir keeps"
            " none in a bucket through Spark Connect; name a directory on a lasting disk, or give"
            " Spark Hadoop's connector"
        ) from None


@cache
def _home() -> tuple[Path, uuid.UUID]:
    return scratch_directory(), uuid.uuid4()
