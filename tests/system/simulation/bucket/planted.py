"""Known ways to get tiering and backups wrong, each planted in the real code by a monkeypatch."""

from msgspec.structs import replace

from millweir.history.folder import Folder
from millweir.history.manifest import encode_manifest
from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.server.log.log import Log
from millweir.server.node.backup.partitions import BackedUpPartitions
from millweir.server.node.backup.points import Points
from millweir.server.node.backup.repair import Repair
from millweir.server.node.fetch.delayed_fetch import DelayedFetch
from millweir.server.node.fetch.history_skips import HistorySkips
from millweir.server.node.history import downloader, retention, sweep
from millweir.server.node.history.garbage import Garbage
from millweir.server.node.history.leader_manifest import LeaderManifest
from millweir.server.node.history.tenancy import Tenancy
from millweir.server.node.history.time_search import HistorySearch
from millweir.server.pending import Pending


def forgetting_aborts_in_later_pieces(patch):
    touching = downloader.aborts_touching
    patch.setattr(
        downloader,
        "aborts_touching",
        lambda piece, *rest: [each for each in touching(piece, *rest) if each.marker < piece.end],
    )


def searching_only_the_disk_by_time(patch):
    patch.setattr(HistorySearch, "find", lambda *_: Pending.of(None))


def freeing_the_disk_before_the_upload(patch):
    kept_from = retention._kept_from
    patch.setattr(retention, "_kept_from", lambda log, _: kept_from(log, log.flushed_offset))


def moving_the_start_with_the_local_start(patch):
    patch.setattr(Log, "drop_local", Log.advance_start)


def not_reading_an_upload_back(patch):
    patch.setattr(Folder, "put", lambda self, name, data: self.bucket.put(self.key(name), data))


def starting_the_chain_afresh_after_an_election(patch):
    patch.setattr(LeaderManifest, "_fitted", lambda _, found: Pending.of(replace(found, chain=())))


def sweeping_up_a_later_writers_objects(patch):
    compare = sweep.compare
    patch.setattr(
        sweep,
        "compare",
        lambda folder, chain, writer, at: compare(folder, chain, writer._replace(generation=9), at),
    )


def never_deleting_garbage(patch):
    patch.setattr(Garbage, "add", lambda *_: None)


def copying_history_to_a_new_replica(patch):
    read = DelayedFetch._read

    def as_for_a_consumer(fetch, *arguments, **options):
        try:
            return read(fetch, *arguments, **options)
        except KafkaError as error:
            if error.code != ErrorCode.OFFSET_MOVED_TO_TIERED_STORAGE:
                raise
        follower, fetch._follower = fetch._follower, -1
        try:
            return read(fetch, *arguments, **options)
        finally:
            fetch._follower = follower

    patch.setattr(DelayedFetch, "_read", as_for_a_consumer)
    patch.setattr(HistorySkips, "skip", lambda *_: False)


def publishing_a_point_before_its_uploads(patch):
    patch.setattr(Points, "_await_uploads", lambda *_: Pending.of(None))


def taking_points_too_seldom(patch):
    lag_ms = Points._lag_ms.fget
    patch.setattr(Points, "_lag_ms", property(lambda points: 4 * lag_ms(points)))


def committing_what_was_open_at_the_cut(patch):
    end = Repair.end_transactions

    def commit_all(repair, partition, _):
        return end(repair, partition, {each: {partition} for each in repair.log.producers.open})

    patch.setattr(Repair, "end_transactions", commit_all)


def leaving_a_group_ahead_of_its_data(patch):
    patch.setattr(Repair, "move_groups_back", lambda *_: None)


def compacting_past_the_point(patch):
    patch.setattr(BackedUpPartitions, "cleanable_end", lambda _, replica: replica.log.end_offset)


def ignoring_a_restore(patch):
    def overwrite(folder, manifest, _):
        folder.bucket.put(folder.key("manifest"), encode_manifest(manifest))
        return folder.manifest().version

    patch.setattr(Folder, "swap", overwrite)
    patch.setattr(Tenancy, "fence", lambda _: None)
