"""Sees every change to the bucket as it happens, and holds it against the replicas' logs.

It decodes the objects itself, and asks no node what it believes to be stored.
"""

from collections import defaultdict
from functools import partial
from itertools import pairwise

from millweir.history.chain import Page
from millweir.history.folder import Folder
from millweir.history.manifest import manifest_key
from millweir.history.names import MANIFEST
from millweir.history.point import EMPTY, POINT_KEY, read_point
from millweir.records.batch import crc_is_right, headers
from millweir.server.metadata.image import ClusterImage
from millweir.server.metadata.settings import Settings
from millweir.server.metadata.topic_config import log_config
from tests.system.simulation.objects import SimBucket
from tests.system.simulation.observer import Observer, identity_of
from tests.system.simulation.violation import Invariant, Violation

_IS_THE_LOG = Invariant.A_MANIFEST_IS_THE_COMMITTED_LOG
_GARBAGE = Invariant.ONLY_GARBAGE_IS_DELETED
_POINT = Invariant.THE_BUCKET_HOLDS_ITS_POINT
_SURVIVOR = Invariant.A_SURVIVOR_CHANGES_NOTHING


class WatchedBucket(SimBucket):
    def __init__(self, clock, observer):
        super().__init__(clock)
        self._observer = observer

    def put(self, key, data):
        self._tell(self._observer.before_put, key)
        super().put(key, data)
        self._tell(self._observer.after_put, key)

    def delete(self, keys):
        for key in keys:
            if key in self.objects:
                self._tell(self._observer.before_delete, key)
            super().delete([key])

    def _tell(self, check, key):
        try:
            check(key)
        except Exception as error:  # Raised here, it would pass for the request's own failure.
            self._clock.call_soon(partial(_raise, error))


def _raise(error):
    raise error


class BucketObserver(Observer):
    def __init__(self, world):
        super().__init__(world)
        self.bucket = WatchedBucket(world.clock, self)
        self.manifests = {}
        """By topic id and partition, as the bucket has them."""
        self.named = {}
        """Likewise, the keys of all that each names."""
        self.foreign = set()
        self.point = None
        self.frozen = set()
        """The keys that a restore has made its own."""
        self.is_closed = False
        """Whether survivors have had the time to learn of that."""
        self._point_topics = {}
        self._dropped_at = {}
        self._held = {}
        """For each object that has passed its checks, the keys of those below it."""
        self._high_watermarks = defaultdict(int)
        self._ends = defaultdict(int)

    def look(self):
        super().look()
        for machine in self._world.machines:
            for replica in getattr(machine.node, "replicas", ()):
                key = replica.topic_id, replica.index
                self._high_watermarks[key] = max(self._high_watermarks[key], replica.high_watermark)
                self._ends[key] = max(self._ends[key], replica.log.end_offset)
                if replica.log.start_offset and replica.topic_id in self._image.topics_by_id:
                    self._check_starts(f"{machine}'s {replica}", key, replica)

    def _check_starts(self, name, key, replica):
        start, local_start = replica.start_offset, replica.log.start_offset
        self._check_start(name, replica.topic, key, start)
        stored = self.manifests.get(key)
        Invariant.NOTHING_LEAVES_A_DISK_BEFORE_ITS_UPLOAD.require(
            start == local_start or (stored and local_start <= stored.stable_end),
            lambda: f"{name} has dropped {start} to {local_start}, and the bucket has {stored}",
        )

    def _check_start(self, name, topic, key, start):
        removable = self._world.removable(topic, self._ends[key])
        Invariant.ONLY_RETENTION_MOVES_THE_START.require(
            start <= removable, f"{name} starts at {start}, and must have all from {removable}"
        )

    # Changes to the bucket

    def before_put(self, key):
        self._check_survivor("wrote", key)
        if key.endswith(MANIFEST):
            self.look()

    def after_put(self, key):
        if key == POINT_KEY:
            self._take_point()
        elif key.endswith(MANIFEST) and key not in self.foreign:
            self._take_manifest(_partition_of(key))

    def before_delete(self, key):
        self._check_survivor("deleted", key)
        _GARBAGE.require(key not in self.foreign, f"{key} is not the cluster's")
        if not key.startswith("topics/"):
            return
        place = _partition_of(key)
        is_needed = place[0] in self.image.topics_by_id or place[0] in self._point_topics
        if key == manifest_key(*place):
            _GARBAGE.require(not is_needed, f"{key} is of a topic of the cluster or its point")
            del self.manifests[place], self.named[place]
        elif is_needed:
            _GARBAGE.require(key not in self.named.get(place, ()), f"{key} is in its manifest")
            delay_ms = int(self._world.settings["remote.storage.delete.delay.ms"])
            idle_ms = self._world.clock.now - self._dropped_at.get(key, -delay_ms)
            _GARBAGE.require(idle_ms >= delay_ms, f"{key} was in its manifest {idle_ms} ms ago")

    def _check_survivor(self, verb, key):
        is_allowed = key not in self.frozen and not self.is_closed
        _SURVIVOR.require(is_allowed or key.startswith("probes/"), f"a survivor {verb} {key}")

    def _take_manifest(self, place):
        folder = Folder(self.bucket, *place)
        old, new = self.manifests.get(place), folder.manifest().manifest
        name = f"the manifest of {new.topic}-{new.index}"
        self.manifests[place] = new
        self._world.trace.note(
            f"{name}: {new.start} to {new.end}, tiered to {new.tiered_end}, epoch "
            f"{new.leader_epoch}, {len(new.chain)} entries{', deleted' * new.is_deleted}",
            "s3",
        )
        for field in ("generation", "leader_epoch", "start", "tiered_end", "end", "is_deleted"):
            was, now = getattr(old or new, field), getattr(new, field)
            Invariant.A_MANIFEST_NEVER_GOES_BACK.require(
                now >= was, f"{name} had the {field} {was}, and then {now}"
            )
        named = set()
        if topic := self.image.topics_by_id.get(place[0]) or self._point_topics.get(place[0]):
            _GARBAGE.require(not new.is_deleted, f"{name} is marked as deleted")
            self._check_start(name, new.topic, place, new.start)
            committed = self._high_watermarks[place]
            _IS_THE_LOG.require(new.end <= committed, f"{name} ends past {committed}")
            compacts = log_config(Settings(), topic).compacts
            named = self._check_chain(folder, new.chain, compacts)
            self._check_reach(topic, place[1])
        for key in self.named.get(place, named) - named:
            self._dropped_at[key] = self._world.clock.now
        self.named[place] = named

    def _check_chain(self, folder, chain, compacts):
        """Returns its objects' keys."""
        keys = set()
        for before, after in pairwise(chain):
            _IS_THE_LOG.require(before.end == after.first, f"a gap before {after.name}")
        for entry in chain:
            key = folder.key(entry.name)
            _IS_THE_LOG.require(key in self.bucket.objects, f"{key} is named, and not there")
            if key not in self._held:
                self._held[key] = self._check_entry(folder, entry, compacts)
            keys |= {key, *self._held[key]}
        return keys

    def _check_entry(self, folder, entry, compacts):
        if not isinstance(entry, Page):
            self._check_piece(folder, entry, compacts)
            return ()
        held = folder.page(entry)
        bounds = held[0].first, held[-1].end
        _IS_THE_LOG.require(bounds == (entry.first, entry.end), f"{entry} holds {bounds}")
        return self._check_chain(folder, held, compacts)

    def _check_piece(self, folder, piece, compacts):
        key, offset = folder.key(piece.name), piece.first
        data = self.bucket.objects[key][0][: piece.size]
        batches = self.committed(folder.topic_id, folder.partition).batches
        for position, header in headers(data):
            at = f"{key} at offset {header.base_offset}"
            _IS_THE_LOG.require(crc_is_right(data, position, header), f"{at} is corrupt")
            follows = header.last_offset >= offset and (compacts or header.base_offset <= offset)
            _IS_THE_LOG.require(follows, f"{at} does not follow {offset}")
            identity = identity_of(header, compacts)
            first, by = batches.setdefault(header.base_offset, (identity, "the bucket"))
            _IS_THE_LOG.require(first == identity, f"{at} has {identity}, {by} had {first}")
            offset = header.last_offset + 1
        is_whole = offset == piece.end or (compacts and offset < piece.end)
        _IS_THE_LOG.require(is_whole, f"{key} ends at {offset}, and not at {piece.end}")

    def _take_point(self):
        old, self.point = self.point, read_point(self.bucket)[0]
        image = ClusterImage()
        image.apply([self.point.metadata])
        self._point_topics = image.topics_by_id
        self._world.trace.note("a backup point", "s3")
        for topic in image.topics.values():
            for index in range(len(topic.partitions)):
                self._check_reach(topic, index)
                was, now = ((each or self.point).reach(topic.id, index) for each in (old, None))
                _POINT.require(now.end >= was.end, f"{topic.name}-{index} reached {was}, now {now}")

    def _check_reach(self, topic, index):
        if topic.id not in self._point_topics:
            return
        reach, stored = self.point.reach(topic.id, index), self.manifests.get((topic.id, index))
        if reach.last_epoch != EMPTY and reach.end > (stored.end if stored else 0):
            raise Violation(_POINT, f"{topic.name}-{index} reaches {reach}, and has {stored}")

    # At rest

    def backlog(self):
        """What the bucket or the disks have yet to take in or give up, or None."""
        wanted = set(self.foreign)
        for topic in self.image.topics.values():
            for index, partition in enumerate(topic.partitions):
                if problem := self._backlog_of(topic, index, partition):
                    return f"{topic.name}-{index} {problem}"
                wanted |= {manifest_key(topic.id, index), *self.named.get((topic.id, index), ())}
        kept = (key for key in self.bucket.objects if key.startswith("topics/"))
        return next((f"{key} is garbage" for key in kept if key not in wanted), None)

    def _backlog_of(self, topic, index, partition):
        leader = self._replica(partition.leader, topic.name, index)
        start, end = leader.start_offset, leader.log.end_offset
        stored = self.manifests.get((topic.id, index))
        held = (stored.start, stored.end) if stored and stored.chain else (end, end)
        if held != (start, end):
            return f"has {start} to {end}, and the bucket {held}"
        if self.point is None or self.point.reach(topic.id, index).end != end:
            return f"ends at {end}, and the backup point lacks that"
        for node_id in partition.replicas:
            log = self._replica(node_id, topic.name, index).log
            keeps_nothing = log.config.is_tiered and log.config.local_retention_bytes == 0
            if keeps_nothing and leader.last_stable_offset == end and log.start_offset < end:
                return f"is still on the disk of n{node_id}, from {log.start_offset}"
        return None


def _partition_of(key):
    _, topic_id, index, _ = key.split("/", 3)
    return bytes.fromhex(topic_id), int(index)
