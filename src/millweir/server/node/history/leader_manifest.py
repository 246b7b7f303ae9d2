"""A leader's copy of its partition's manifest: loads it, checks it against the log, and updates it.

    unloaded ──read, and fit to the log──> loaded ──a swap that wins──> loaded
        └──── a swap that lost or got no answer; a bucket that was replaced ────┘

Invariants:
- A_LATER_WRITER_WINS: a manifest of a later generation or leader epoch is never overwritten.
- THE_CHAIN_AGREES_WITH_THE_LOG once loaded. It is cut back only after an unclean election.
- AN_ONLY_COPY_IS_KEPT: if the log and the bucket can't be joined, nothing changes until a person
  has chosen between them.
- An object is deleted only after a swap to a manifest without it.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TypeVar

from msgspec.structs import replace

from millweir.buckets.bucket import BucketError
from millweir.history.chain import Chain, sealed
from millweir.history.folder import Folder
from millweir.history.manifest import Manifest
from millweir.history.names import MANIFEST, Writer, partition_directory
from millweir.server.node.history import pieces, retention
from millweir.server.node.history.context import UploadContext
from millweir.server.node.history.local_runs import agreed_end
from millweir.server.replica.replica import Replica

_log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_UNNEEDED = 10_000
"""The objects that one swap hands over for deletion. A sweep finds the rest."""


class Stuck(BucketError):
    """Only a person can say which records to give up."""


class Overtaken(Exception):
    """The manifest, the leadership or the right to the bucket has changed meanwhile."""


class LeaderManifest:
    def __init__(
        self, context: UploadContext, replica: Replica, on_orphans: Callable[[], object]
    ) -> None:
        """`on_orphans` is called when there may be objects that only a sweep will find."""
        self._context = context
        self._replica = replica
        self._on_orphans = on_orphans
        self.writer = Writer(context.env.image.generation, replica.leader_epoch, context.env.random)
        self.value: Manifest | None = None
        self._version: str | None = None
        self._revision = 0

    @property
    def is_current(self) -> bool:
        return self._replica.is_leader and self._replica.leader_epoch == self.writer.leader_epoch

    @property
    def exists(self) -> bool:
        return self._version is not None

    def loaded(self) -> Manifest:
        if self.value is None:
            raise Overtaken
        return self.value

    def key(self, name: str) -> str:
        return f"{partition_directory(self._replica.topic_id, self._replica.index)}/{name}"

    def opts_out(self, manifest: Manifest) -> bool:
        """Whether the topic is no longer copied, and no replica needs what was."""
        config = self._replica.log.config
        is_needed = manifest.is_tiered and not retention.gives_up_history(config)
        return config.remote_log_copy_disable and bool(manifest.chain) and not is_needed

    async def run(self, job: Callable[[Folder], T]) -> T:
        self._check_current()
        result = await self._context.run(self._replica, job)
        self._check_current()
        return result

    def _check_current(self) -> None:
        if not self.is_current or self._context.tenancy.problem:
            raise Overtaken

    # Reading

    async def load(self) -> None:
        context, replica, writer = self._context, self._replica, self.writer
        stored = await self.run(Folder.manifest)
        self.value = None
        found = stored and stored.manifest
        if found and found.generation > writer.generation:
            context.tenancy.fence()
            raise Overtaken
        if found is None or found.generation < writer.generation:
            found = Manifest(replica.topic, replica.topic_id, replica.index, writer.generation, -1)
        if found.is_deleted:
            raise BucketError("its manifest says that the topic was deleted")
        if found.leader_epoch > writer.leader_epoch:
            raise BucketError(
                f"its manifest is from leader epoch {found.leader_epoch}, and this is epoch "
                f"{writer.leader_epoch}; if the cluster's own directories were put back from a "
                "copy, use `millweir cluster restore` instead"
            )
        if found.revision < self._revision:
            _log.error("the manifest of %s was removed or put back to an older one", replica)
            context.garbage.forget(self.key(""))
            self._on_orphans()
        self._version, self._revision = stored.version if stored else None, found.revision
        await self.commit(await self._fitted(found), found)

    async def _fitted(self, found: Manifest) -> Manifest:
        """The manifest without the records on which it and the local log disagree."""
        replica = self._replica
        replica.log.learn_epochs(found.epochs, found.end)
        end = agreed_end(replica.log, found)
        if not found.chain or self.opts_out(found):
            # A start past the log's end is from before an unclean election.
            start = found.start if found.start <= end else replica.start_offset
            return replace(found, start=start, chain=(), cleaned=0)
        if end == found.end:
            return found
        if end == 0:
            raise Stuck(
                f"the bucket has offsets {found.start} to {found.end - 1} of {replica}, and its "
                "leader has lost them all, so nothing more of it is uploaded; get them back with "
                "`millweir cluster restore`, or give them up by deleting "
                f"{self._context.store.url}/{self.key(MANIFEST)}"
            )
        message = "%s lost offsets %d to %d in an unclean election; the bucket drops them too"
        _log.warning(message, replica, end, found.end - 1)
        if not await self._context.tenancy.confirm():
            raise Overtaken  # They may be those of another copy of this cluster.
        cut = await self.run(lambda folder: pieces.cut(folder, found, end, self.writer))
        cut = replace(cut, cut_epoch=self.writer.leader_epoch)
        return cut if cut.chain else replace(cut, start=replica.start_offset)

    async def close_gap(self, manifest: Manifest) -> Manifest:
        """For a chain that ends before the local log begins: mark the gap as lost, or raise."""
        replica, log = self._replica, self._replica.log
        end, start = manifest.end, log.start_offset
        if manifest.cut_epoch > log.epoch_at(start - 1):
            # This replica dropped them from its disk, and then another leader cut them off.
            message = "%s lost offsets %d to %d in an unclean election; readers skip them"
            _log.warning(message, replica, end, start - 1)
            epoch = log.epoch_at(end)
            return await self.run(
                lambda folder: pieces.with_gap(folder, manifest, start, epoch, self.writer)
            )
        self.value = None
        self._context.garbage.forget(self.key(""))
        raise Stuck(
            f"offsets {end} to {start - 1} of {replica} were only in the bucket, and "
            f"{self._context.store.url} lacks them, so nothing more of it is uploaded; put back "
            f"the objects or the earlier remote.storage.url, or give them up with "
            f"`millweir topic trim {replica.topic} --partition {replica.index} --before {start}`"
        )

    # Changing

    async def commit(self, new: Manifest, old: Manifest | None = None) -> None:
        """Store the new manifest, unless it differs in nothing that a reader needs."""
        old = old or self.loaded()
        is_copied = not self._replica.log.config.remote_log_copy_disable
        if new != old and (new.chain or old.chain or (is_copied and new.start != old.start)):
            await self.swap(new, old)
        else:
            self.value = new

    async def swap(self, new: Manifest, old: Manifest) -> Manifest:
        context, writer, version = self._context, self.writer, self._version
        if version is None and not await context.tenancy.confirm():
            raise Overtaken  # A restore can't have fenced a manifest that did not exist.
        chain, pages = sealed(new.chain, new.tiered_end, writer)
        for name, data in pages.items():
            await self.run(partial(Folder.put, name=name, data=data))
        names = await self.run(partial(_unneeded, old.chain, new.chain))
        epochs = self._replica.log.contents.epochs.entries()
        manifest = replace(
            new,
            chain=chain,
            epochs=tuple(each for each in epochs if each[1] < new.end),
            leader_epoch=writer.leader_epoch,
            position=context.env.image.position,
            revision=self._revision + 1,
        )
        try:
            swapped = await self.run(lambda folder: folder.swap(manifest, version))
            if swapped is None:
                raise Overtaken
        except Exception:
            self.value = None
            raise
        self.value, self._version, self._revision = manifest, swapped, manifest.revision
        if names is None or context.garbage.is_full:
            self._on_orphans()
        else:
            self.discard(names)
        return manifest

    def discard(self, names: Iterable[str]) -> None:
        self._context.garbage.add(map(self.key, names))


def _unneeded(old: Chain, new: Chain, folder: Folder) -> list[str] | None:
    """None if they are left to a sweep."""
    with suppress(BucketError):
        names = list(islice(pieces.unneeded(old, new, folder.page), MAX_UNNEEDED))
        if len(names) < MAX_UNNEEDED:
            return names
    return None
