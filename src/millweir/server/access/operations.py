"""Authorized operations, as the bit sets that the describe APIs report."""

from millweir.security.acls import Operation


def _all_but(*excluded: Operation) -> int:
    usual = range(Operation.READ, Operation.IDEMPOTENT_WRITE + 1)
    return sum(1 << operation for operation in usual if operation not in excluded)


TOPIC_OPERATIONS = _all_but(Operation.CLUSTER_ACTION, Operation.IDEMPOTENT_WRITE)
CLUSTER_OPERATIONS = _all_but(Operation.READ, Operation.WRITE, Operation.DELETE)
GROUP_OPERATIONS = sum(
    1 << Operation[name]
    for name in ("READ", "DELETE", "DESCRIBE", "DESCRIBE_CONFIGS", "ALTER_CONFIGS")
)
