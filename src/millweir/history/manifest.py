"""A manifest: what the bucket holds of one partition. It changes only by compare-and-swap.

    start ........... tiered_end ... stable_end ... end
    local data may go ┘              │              └ a restore reaches this far
                                     └ `read_committed` stops here

Invariants:
- Every object that it names was stored, and read back, before it was.
- Its chain has no gap, and its first entry holds `start`.
- Its generation and leader epoch never fall, and its revision rises with each swap.
"""

from itertools import pairwise

import msgspec

from millweir.buckets.bucket import Data
from millweir.history.chain import Chain
from millweir.history.framing import DamagedObject, frame, unframe
from millweir.history.names import MANIFEST, partition_directory
from millweir.history.piece import Piece

VERSION = 1
_KIND = b"MWMF"


class Manifest(msgspec.Struct, frozen=True):
    topic: str
    topic_id: bytes
    index: int
    generation: int
    leader_epoch: int
    """Its writer's."""
    position: int = 0
    """A position of the metadata log at which the topic existed."""
    revision: int = 0
    """Keeps two versions from having the same bytes, which a store would take for one."""
    start: int = 0
    """The partition's start."""
    chain: Chain = ()
    epochs: tuple[tuple[int, int], ...] = ()
    """Each leader epoch from `start` to `end`, with its first offset."""
    is_tiered: bool = False
    """Replicas may drop local data that the chain holds, or may once have done so."""
    cleaned: int = 0
    """Below this, the chain holds no record that compaction would remove for a later one."""
    first_leftover: int | None = None
    """The first tombstone or marker that was waiting to expire when the chain was cleaned."""
    is_deleted: bool = False
    """The topic was deleted, and its objects are being removed."""
    cut_epoch: int = -1
    """The last leader epoch in which an unclean election cut records off the chain."""

    @property
    def end(self) -> int:
        return self.chain[-1].end if self.chain else self.start

    @property
    def stable_end(self) -> int:
        """The last stable offset: below it, the chain knows how every transaction ended."""
        last = self.chain[-1] if self.chain else None
        return max(last.stable, self.start) if isinstance(last, Piece) else self.end

    @property
    def tiered_end(self) -> int:
        """The end of the last piece that is wholly stable, or else `start`."""
        stable = self.stable_end
        return next((each.end for each in reversed(self.chain) if each.end <= stable), self.start)

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.chain)


def manifest_key(topic_id: bytes, index: int) -> str:
    return f"{partition_directory(topic_id, index)}/{MANIFEST}"


def encode_manifest(manifest: Manifest) -> bytes:
    chain = manifest.chain
    assert all(a.end == b.first for a, b in pairwise(chain)), "a gap in the chain"
    assert not chain or chain[0].first <= manifest.start < chain[0].end, "a misplaced start"
    return frame(_KIND, VERSION, manifest)


def decode_manifest(data: Data, topic_id: bytes, index: int) -> Manifest:
    key = manifest_key(topic_id, index)
    manifest = unframe(_KIND, VERSION, Manifest, data, key)
    if (manifest.topic_id, manifest.index) != (topic_id, index):
        raise DamagedObject(key, f"it is the manifest of {manifest.topic}-{manifest.index}")
    return manifest
