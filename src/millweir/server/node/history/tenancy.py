"""Whether this node may change the bucket: it is in reach, and it is this cluster's.

    unchecked ──cluster.json names this cluster──> open <──> away (a request failed)
        │                                           ├─<──> paused (the nodes' URLs differ)
        └──a later generation, in any object──> fenced <┘

Invariants:
- A_FENCE_IS_FOR_GOOD: a node that saw a restore's mark never again writes or deletes there.
- ONE_PLACE: nothing is uploaded, and no local data dropped, while live nodes name different places.
- While the bucket is away, one request at a time looks for it, and the log says so once.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from millweir.backoff import delay_after
from millweir.buckets.bucket import Bucket, BucketError
from millweir.buckets.opening import NoConditionalWrites, require_conditional_writes
from millweir.failure import MillweirError
from millweir.history.names import PROBES
from millweir.history.owner import OWNER_KEY, Owner, decode_owner, encode_owner
from millweir.server.access.log_throttle import LogThrottle
from millweir.server.metadata.settings.history import REMOTE_STORAGE_MAX_LAG_MS
from millweir.server.node.environment import Environment
from millweir.server.pending import Pending
from millweir.server.ports import ObjectStore
from millweir.server.tasks import within

_log = logging.getLogger(__name__)

START_PATIENCE_MS = 3000
"""How long a starting node waits for the bucket's first answer."""
_FIRST_RETRY_MS = 100
_MAX_RETRY_MS = 10_000


class ForeignPrefix(BucketError):
    pass


class Tenancy:
    def __init__(
        self, env: Environment, store: ObjectStore, on_replaced: Callable[[], object]
    ) -> None:
        self._on_replaced = on_replaced
        self._throttle = LogThrottle()
        self._env = env
        self._store = store
        self.is_fenced = False
        self.token: str | None = None
        self._failure: str | None = "the bucket has not answered yet"
        self._disagreement: str | None = None
        self._failures = 0
        self._is_probed = False
        self._doubt: Pending[None] = Pending()
        self._first_answer: Pending[None] = Pending()

    @property
    def problem(self) -> str | None:
        """Why the bucket must be left alone for now, or None."""
        if self.is_fenced:
            return f"a restored cluster has taken over {self._store.url}"
        return self._disagreement or self._failure

    async def probe(self) -> None:
        """Before the node joins: refuse a store without conditional writes, if it answers."""
        try:
            await within(self._env.clock, START_PATIENCE_MS, self._store.run(_probe))
            self._is_probed = True
        except NoConditionalWrites:
            raise
        except (BucketError, TimeoutError):
            pass  # `watch` tries again, and says why it fails

    async def claim(self) -> None:
        """Before the node serves: refuse another cluster's prefix, if the store answers."""
        if self._is_probed:
            with suppress(TimeoutError):
                await within(self._env.clock, START_PATIENCE_MS, self._first_answer)

    async def watch(self) -> None:
        """Read `cluster.json` now and then, and whenever a request has failed."""
        env = self._env
        while not self.is_fenced:
            self._doubt = Pending()
            await self.confirm()
            delay_ms: float = env.settings[REMOTE_STORAGE_MAX_LAG_MS]
            if self._failures:
                self._doubt = Pending()
                limit = min(_MAX_RETRY_MS, delay_ms / 2)
                delay_ms = delay_after(self._failures, _FIRST_RETRY_MS, limit)
            with suppress(TimeoutError):
                await within(env.clock, delay_ms, self._doubt)

    def doubt(self) -> None:
        """A request has failed: find out whether the bucket as a whole is away."""
        if not self._failures:
            self._doubt.resolve(None)

    def report(self, what: str, error: Exception) -> None:
        """Log a failure, unless the bucket is known to be away: one of its kind in a minute."""
        self.doubt()
        if not self.problem and self._throttle.is_news(
            type(error).__name__, self._env.clock.monotonic_ms()
        ):
            _log.error("%s, and will try again: %s", what, error)

    async def confirm(self) -> bool:
        """Ask the bucket afresh whether this node may change it."""
        try:
            await self._check()
        except MillweirError as error:
            if isinstance(error, ForeignPrefix):
                self._first_answer.fail(error)
            if not self._failures:
                _log.error("uploads wait, and local data is kept: %s", error)
                self._doubt.resolve(None)
            self._failure, self._failures = str(error), self._failures + 1
        self._first_answer.resolve(None)
        return self.problem is None

    def fence(self) -> None:
        """An object of a later generation was seen."""
        if not self.is_fenced:
            self.is_fenced = True
            _log.error(
                "%s; this node no longer writes or deletes there, and keeps its local data",
                self.problem,
            )

    def compare_urls(self) -> None:
        url = self._store.url
        brokers = self._env.image.brokers.values()
        differences = (
            f"remote.storage.url is {url} here and {each.bucket or 'unset'} on node {each.id}; "
            "give every node the same"
            for each in brokers
            if not each.fenced and each.bucket != url
        )
        found = next(differences, None)
        if found and not self._disagreement:
            _log.error("uploads wait, and local data is kept: %s", found)
        self._disagreement = found

    async def _check(self) -> None:
        env, image, url = self._env, self._env.image, self._store.url
        assert image.cluster_id is not None
        if self.is_fenced:
            return
        if not self._is_probed:
            await self._store.run(_probe)
            self._is_probed = True
        own = Owner(image.cluster_id, image.generation, f"{env.random.getrandbits(64):016x}")
        owner = await self._store.run(partial(_read_or_claim, own))
        if owner.cluster_id != own.cluster_id:
            raise ForeignPrefix(
                f"{url} holds the history of cluster {owner.cluster_id}, and this is cluster "
                f"{own.cluster_id}; give remote.storage.url another prefix, or bring that "
                "cluster back with `millweir cluster restore`"
            )
        if owner.generation > own.generation:
            return self.fence()
        if owner.generation < own.generation:
            raise BucketError(
                f"{url} is as it was before this cluster was restored; put back its newer "
                "objects, or give remote.storage.url another prefix"
            )
        if self.token not in (None, owner.token):
            _log.error("%s was emptied or replaced; uploading again what the disks hold", url)
            self._on_replaced()
        elif owner.token == own.token and image.topics:
            _log.warning("%s has no history of this cluster; uploading what the disks hold", url)
        elif self._failures:
            _log.info("%s answers again, and uploads go on", url)
        self.token, self._failure, self._failures = owner.token, None, 0


def _probe(bucket: Bucket) -> None:
    require_conditional_writes(bucket, PROBES)


def _read_or_claim(own: Owner, bucket: Bucket) -> Owner:
    while (found := bucket.get(OWNER_KEY)) is None:
        bucket.swap(OWNER_KEY, encode_owner(own), None)
    return decode_owner(found.data)
