"""One partition's objects in a bucket. All that is read is checked, and every call blocks."""

from typing import NamedTuple

from millweir.buckets.bucket import Bucket, BucketError, NoSuchObject
from millweir.history.chain import Chain, Page, decode_page
from millweir.history.manifest import Manifest, decode_manifest, encode_manifest
from millweir.history.names import MANIFEST, partition_directory
from millweir.history.piece import Block, Piece, PieceIndex, decode_index


class StoredManifest(NamedTuple):
    manifest: Manifest
    version: str


class Folder(NamedTuple):
    bucket: Bucket
    topic_id: bytes
    partition: int

    @property
    def directory(self) -> str:
        return partition_directory(self.topic_id, self.partition)

    def key(self, name: str) -> str:
        return f"{self.directory}/{name}"

    def manifest(self) -> StoredManifest | None:
        found = self.bucket.get(self.key(MANIFEST))
        if found is None:
            return None
        manifest = decode_manifest(found.data, self.topic_id, self.partition)
        return StoredManifest(manifest, found.version)

    def swap(self, manifest: Manifest, expected: str | None) -> str | None:
        """As `Bucket.swap`."""
        return self.bucket.swap(self.key(MANIFEST), encode_manifest(manifest), expected)

    def page(self, page: Page) -> Chain:
        key = self.key(page.name)
        if (found := self.bucket.get(key)) is None:
            raise NoSuchObject(f"cannot read {self.bucket.url}/{key}: there is no such object")
        return decode_page(found.data, page)

    def piece_index(self, piece: Piece) -> PieceIndex:
        data = self.bucket.read(self.key(piece.name), piece.size, piece.index_size)
        return decode_index(data, piece)

    def batches(self, piece: Piece, blocks: tuple[Block, ...]) -> memoryview:
        """Those of consecutive blocks, in one request."""
        start = blocks[0].position if blocks else 0
        data = self.bucket.read(self.key(piece.name), start, sum(each.size for each in blocks))
        for block in blocks:
            block.check(data[block.position - start :][: block.size], piece)
        return data

    def put(self, name: str, data: bytes) -> None:
        """Store a piece or a page, and see that the store gives the same bytes back."""
        key = self.key(name)
        self.bucket.put(key, data)
        found = self.bucket.read(key, 0, len(data) + 1)
        # `==` on a memoryview goes byte by byte, and takes twenty times as long.
        if len(found) != len(data) or not data.startswith(found):
            raise BucketError(f"{self.bucket.url}/{key} is not what was just written to it")
