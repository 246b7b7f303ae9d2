"""What clients have been told about one partition, and the checks that it all stays true."""

from tests.system.simulation.violation import Invariant


class Ledger:
    def __init__(self, name):
        self.name = name
        self.values = {}
        """By offset: each value that was acknowledged or read."""
        self.acknowledged = {}
        self._ends = {}

    def acknowledge(self, base_offset, values):
        for offset, value in enumerate(values, base_offset):
            self.witness(offset, value)
            self.acknowledged[offset] = value

    def witness(self, offset, value):
        known = self.values.setdefault(offset, value)
        Invariant.ONE_VALUE_PER_OFFSET.require(
            known == value, lambda: f"{self.name} had {known[:40]} at {offset}, then {value[:40]}"
        )

    def note_end(self, leader_epoch, offset):
        """A leader of that epoch, or an earlier one, has shown this much to be committed."""
        self._ends[leader_epoch] = max(self._ends.get(leader_epoch, 0), offset)

    def ends(self):
        """Take before asking for the end offset, and give to `check_end` with the answer."""
        return dict(self._ends)

    def check_end(self, ends_before, leader_epoch, offset):
        # A deposed leader that does not know it yet may lag, as in Kafka. Its epoch gives it away.
        floor = max((end for epoch, end in ends_before.items() if epoch <= leader_epoch), default=0)
        Invariant.THE_END_OFFSET_NEVER_FALLS.require(
            offset >= floor,
            f"{self.name} ended at {floor}, then at {offset} in epoch {leader_epoch}",
        )
        self.note_end(leader_epoch, offset)

    def check_complete(self, records, start=0):
        """`records` is the whole log, which must still hold all from `start`."""
        found = {record.offset: record.value for record in records}
        for offset, value in self.acknowledged.items():
            Invariant.NOTHING_ACKNOWLEDGED_IS_LOST.require(
                offset < start or found.get(offset) == value,
                f"{self.name} acknowledged {value[:40]} at {offset}, and no longer has it",
            )
        for offset, value in found.items():
            self.witness(offset, value)
        lost = [offset for offset in self.values if offset >= start and offset not in found]
        Invariant.THE_END_OFFSET_NEVER_FALLS.require(not lost, f"{self.name} has lost {lost}")
