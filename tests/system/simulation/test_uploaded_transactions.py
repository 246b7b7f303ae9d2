"""The bucket knows how each transaction ended, however its pieces were cut, merged or shortened."""

from itertools import count
from random import Random

import pytest
from msgspec.structs import replace

from millweir.history.chain import extended
from millweir.history.names import Writer
from millweir.records.build import Record, build_batch, build_marker
from millweir.server.log import snapshot
from millweir.server.node.history import pieces
from tests.system.simulation import requests
from tests.system.simulation.shelf import LAG_MS, TIERED, play
from tests.system.simulation.stage import TOPIC


class Transactions:
    """Producers and their coordinator, writing straight into the leader's log."""

    def __init__(self, replica, shelf):
        self._replica, self._shelf, self._numbers = replica, shelf, count()
        self.open = {}
        self.committed = []
        """The offset of its marker, its own offset, and its value."""

    def write(self, producer, size=10):
        value = b"%d " % next(self._numbers) + b"x" * size
        identity = {"producer_id": producer, "producer_epoch": 0, "transactional": True}
        batch = build_batch([Record(None, value)], timestamp=self._shelf.now_ms, **identity)
        offset = self._replica.append(batch).base_offset
        self.open.setdefault(producer, []).append((offset, value))

    def end(self, producer, commit):
        marker = self._replica.append(build_marker(producer, 0, 0, commit, self._shelf.now_ms))
        records = self.open.pop(producer, [])
        self.committed += [(marker.base_offset, *each) for each in records if commit]

    def values(self, before=1 << 62):
        return [
            value
            for marker, _, value in sorted(self.committed, key=lambda each: each[1])
            if marker < before
        ]


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(n, marks=pytest.mark.soak) for n in range(2, 30))]
)
def test_overlapping_transactions_read_back_as_committed_also_from_a_chain_that_is_cut(seed):
    async def scene(stage, shelf):
        random = Random(seed)
        await stage.create(stage.cast[:1], TIERED)
        replica = stage.replica(stage.cast[0])
        transactions, tiered_end = Transactions(replica, shelf), 0
        for _ in range(400):
            producer = random.randrange(4)
            if random.random() < 0.7:
                transactions.write(producer, random.choice([10, 10, 300]))
            else:
                transactions.end(producer, commit=random.random() < 0.5)
            await shelf.wait(random.choice([0, 0, 0, 0, 20, LAG_MS / 2]))
            if shelf.manifest:
                assert tiered_end <= shelf.manifest.tiered_end <= replica.last_stable_offset
                tiered_end = shelf.manifest.tiered_end
                assert replica.log.start_offset <= tiered_end
        for producer in list(transactions.open):
            transactions.end(producer, commit=False)
        await shelf.until(lambda: replica.log.size == 0)
        assert shelf.values() == transactions.values()
        read = await requests.read_all(stage.client, TOPIC, 0, requests.READ_COMMITTED)
        assert [record.value for record in read] == transactions.values()

        # Cut the chain, and abort what is open there.
        (whole, version), folder, writer = (
            shelf.folder.manifest(),
            shelf.folder,
            Writer(0, 0, random),
        )
        for offset in random.sample(range(1, 400), 8):
            cut = pieces.cut(folder, whole, offset, writer)
            for producer in snapshot.decode(pieces.state_at_end(folder, cut.chain)).open:
                marker = build_marker(producer, 0, 0, False, shelf.now_ms)
                marker[:8] = cut.end.to_bytes(8)
                run = pieces.Run(bytes(marker), cut.end, cut.end + 1, shelf.now_ms, shelf.now_ms)
                draft = pieces.build(run, pieces.state_at_end(folder, cut.chain), writer)
                draft.store(folder)
                cut = replace(cut, chain=extended(cut.chain, draft.piece, draft.index.aborts))
            version = folder.swap(cut, version)
            assert cut.tiered_end == cut.end
            assert shelf.values() == transactions.values(before=offset)
        folder.swap(whole, version)

    size = 2048 if seed % 2 else 256
    play(scene, layout="ab", seed=seed, settings={"remote.storage.piece.bytes": str(size)})


def test_an_open_transaction_is_backed_up_and_stays_on_the_disk():
    async def scene(stage, shelf):
        await stage.create(stage.cast[:1], TIERED)
        replica = stage.replica(stage.cast[0])
        transactions = Transactions(replica, shelf)
        await shelf.write(5)
        await shelf.until(lambda: replica.log.size == 0)
        transactions.write(1)
        await shelf.write(40)
        await shelf.wait(3 * LAG_MS)
        assert (shelf.manifest.tiered_end, shelf.end, replica.log.start_offset) == (5, 46, 5)
        transactions.end(1, commit=False)
        await shelf.until(lambda: replica.log.size == 0)
        assert shelf.values() == shelf.written

    play(scene, layout="ab")


@pytest.mark.parametrize("commit", [True, False])
def test_a_transaction_whose_marker_the_disk_lost_ends_in_the_bucket_as_in_the_log(commit):
    async def scene(stage, shelf):
        machine = stage.cast[0]
        await stage.create([machine], TIERED)
        replica = stage.replica(machine)
        transactions = Transactions(replica, shelf)
        transactions.write(1)
        await shelf.until_stored()
        shelf.objects.available = stage.world.observer.watches_logs = False
        transactions.end(1, commit)
        segment = replica.log.active_segment
        marker_end = segment.size
        transactions.write(1)
        transactions.end(1, not commit)
        machine.disk.find(segment.path()).data[marker_end - 2] ^= 1
        shelf.objects.available = True
        await shelf.until(lambda: shelf.end == 4)
        assert shelf.logged("no replica has them")
        assert shelf.manifest.tiered_end == 4
        aborts = [
            each for piece in shelf.pieces() for each in shelf.folder.piece_index(piece).aborts
        ]
        assert aborts == [(1, 2, 3) if commit else (1, 0, 1)]

    play(scene, layout="ab")
