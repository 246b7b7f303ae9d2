"""How many partitions a topic needs."""

import math
from fractions import Fraction

from millweir.cli.tables import counted
from millweir.cli.units import MB


def recommend(
    throughput: Fraction, per_partition: Fraction, consumers: int
) -> tuple[dict[str, object], str]:
    """The number of partitions and the reasons for it, as a row and in words."""
    for_throughput = math.ceil(throughput / per_partition)
    count = max(for_throughput, consumers)
    rate, each = (float(value / MB) for value in (throughput, per_partition))
    row: dict[str, object] = {
        "partitions": count,
        "for_throughput": for_throughput,
        "for_consumers": consumers,
        "throughput_mb_s": rate,
        "per_partition_mb_s": each,
    }
    reasons = [f"{rate:g} MB/s at {each:g} MB/s a partition needs {for_throughput}"] * (rate > 0)
    if consumers > 1 or not reasons:
        reasons.append(f"{counted(consumers, 'consumer')} of one group can use {consumers}")
    return row, f"{counted(count, 'partition')}: {', and '.join(reasons)}"
