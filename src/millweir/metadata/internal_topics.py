"""The topics in which the coordinators keep their state."""

OFFSETS_TOPIC = "__consumer_offsets"
ASSIGNED_ONLY = "assigned"
"""As the metadata of a committed offset: the group reads only the partitions where it commits."""
TRANSACTIONS_TOPIC = "__transaction_state"
ALERTS_TOPIC = "_millweir_alerts"
"""What the lag webhook was last told of each group. To the broker it is an ordinary topic."""


def is_internal(name: str) -> bool:
    return name in (OFFSETS_TOPIC, TRANSACTIONS_TOPIC)
