"""Topic metrics: what has passed through one topic's replicas on a node since it started.

It stands apart from `replica`, so that the tools that show it need not import the log.
"""

import msgspec


class Traffic(msgspec.Struct):
    records_in: int = 0
    bytes_in: int = 0
    bytes_out: int = 0
    """To consumers; what followers fetch is their `replicated_bytes`."""
    replicated_bytes: int = 0
    isr_shrinks: int = 0
    isr_expands: int = 0
