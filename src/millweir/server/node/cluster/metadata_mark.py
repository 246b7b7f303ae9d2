"""How far the node has acted on the metadata log: the empty file `metadata.v1.POSITION.TERM.seen`.

With it a node refuses a log that was put back to a backup, however its last run ended. The mark is
a name, because a rename is atomic, does not wait for the disk and fits on a full one. It moves
before the node acts, so the sync that makes a new partition's directory last covers it too.
"""

from __future__ import annotations

import errno
import logging
import re
from collections.abc import Callable

from millweir.server.pending import Pending
from millweir.server.ports import Disk

logger = logging.getLogger(__name__)

_NAME = re.compile(r"metadata\.v1\.([0-9]{20})\.((?:[0-9a-f]{2})*)\.seen")
_FULL = (errno.ENOSPC, errno.EDQUOT)


class MetadataMark:
    def __init__(self, disk: Disk, on_failure: Callable[[BaseException], object]) -> None:
        """Reads the mark, and writes nothing."""
        found = [match for name in disk.names("") if (match := _NAME.fullmatch(name))]
        self.position = int(found[-1][1]) if found else 0
        self.term = bytes.fromhex(found[-1][2]) or None if found else None
        """The incarnation of the controller at that position."""
        self._disk = disk
        self._on_failure = on_failure
        self._names = [match[0] for match in found]
        self._is_syncing = False

    def move(self, position: int, term: bytes | None) -> None:
        name = f"metadata.v1.{position:020}.{(term or b'').hex()}.seen"
        if self._names == [name]:
            return
        try:
            while len(self._names) > 1:  # A power loss can leave both names of a rename.
                self._disk.remove(self._names.pop(0))
            if self._names:
                self._disk.rename(self._names[0], name)
            else:
                self._disk.open(name).close()
        except OSError as error:
            self._names = [each for each in self._names if self._disk.exists(each)]
            logger.warning("can't note the metadata log's position: %s", error)
            return
        self._names, self.position, self.term = [name], position, term
        self._sync()

    def _sync(self) -> None:
        if self._is_syncing:
            return
        self._is_syncing, position = True, self.position

        def finish(outcome: Pending[None]) -> None:
            self._is_syncing, error = False, outcome.error
            if error is not None and getattr(error, "errno", None) not in _FULL:
                self._on_failure(error)
            elif self.position != position:
                self._sync()

        self._disk.run(lambda: self._disk.sync_dir("")).then(finish)
