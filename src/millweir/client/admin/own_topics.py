"""The topics that millweir makes for its own work: created with the right retention, and kept so.

A topic may have been made by someone else first: by a client's automatic creation, by a tool that
copies topics, by hand. So each job calls `ensure_topic` at every start.
"""

from __future__ import annotations

import enum
import logging
import time
from collections.abc import Mapping

from millweir.client.admin.topic_admin import TopicAdmin, topic_admin
from millweir.client.cluster import Cluster
from millweir.client.errors import Refused
from millweir.failure import MillweirError

_log = logging.getLogger("millweir.client")

_POLICY = "cleanup.policy"
_UNLIMITED = {"retention.ms": "-1", "retention.bytes": "-1"}
_MAX_METADATA_LAG_S = 5


class Keep(enum.Enum):
    """Which records a topic's job needs. The value completes "the topic must keep ..."."""

    LATEST = "each key's latest record"
    """State by key. Compacted, unless its owner has it keep every record."""
    ALL = "every record"
    """A history that is replayed. Neither compacted nor expired, whatever was set on it."""
    UNTIL_TOLD = "its records, unless it has a retention of its own"
    """Records that wait for a person. What was set on the topic itself stands."""


def ensure_topic(
    client: Cluster | TopicAdmin,
    name: str,
    keep: Keep,
    *,
    partitions: int = 1,
    configs: Mapping[str, str] | None = None,
) -> bool:
    """Create the topic, or correct the one that exists. Returns whether this call created it.

    `partitions` counts only at creation; -1 leaves it to the broker. `configs` are further
    settings, each given to a topic that has no value of its own for it.
    """
    wanted = {_POLICY: "compact"} if keep is Keep.LATEST else {_POLICY: "delete", **_UNLIMITED}
    admin = topic_admin(client)
    if not admin.exists(name) and admin.create(name, partitions, {**(configs or {}), **wanted}):
        return True
    _correct(admin, name, keep, wanted, configs or {})
    return False


def _correct(
    admin: TopicAdmin, name: str, keep: Keep, wanted: dict[str, str], extra: Mapping[str, str]
) -> None:
    found = admin.describe(name)
    if found is None:
        if keep is Keep.UNTIL_TOLD:
            return
        raise MillweirError(
            f"cannot check that the topic {name!r} keeps {keep.value}: "
            "this user may not read its settings; allow it DescribeConfigs on the topic"
        )
    values, own = found
    if keep is Keep.LATEST and _never_expires_by_choice(values, own):
        wanted = _UNLIMITED
    elif keep is Keep.UNTIL_TOLD:
        wanted = {key: value for key, value in wanted.items() if key not in own}
    wrong = {key: value for key, value in wanted.items() if values.get(key) != value}
    # A right value that the broker's default supplies would change with that default.
    unset = {key: value for key, value in {**extra, **wanted}.items() if key not in own}
    try:
        admin.alter(name, unset | wrong)
    except Refused as refusal:
        if wrong:
            now = ", ".join(f"{key}={values.get(key)}" for key in wrong)
            flags = " ".join(f"--set {key}={value}" for key, value in wrong.items())
            raise MillweirError(
                f"the topic {name!r} must keep {keep.value}, but has {now}, and millweir "
                f"{refusal}; allow this user AlterConfigs on the topic, or have an "
                f"administrator run: millweir topic alter {name} {flags}"
            ) from None
    if wrong:
        changes = ", ".join(f"{key} from {values.get(key)} to {to}" for key, to in wrong.items())
        _log.warning("the topic %r must keep %s: changed %s", name, keep.value, changes)
        _await(admin, name, wrong)


def _never_expires_by_choice(values: Mapping[str, str | None], own: set[str]) -> bool:
    return "retention.ms" in own and all(values[key] == "-1" for key in _UNLIMITED)


def _await(admin: TopicAdmin, name: str, changes: Mapping[str, str]) -> None:
    """So that the caller sees the change, which stands even if it is slow to show."""
    deadline = time.monotonic() + _MAX_METADATA_LAG_S
    while time.monotonic() < deadline:
        found = admin.describe(name)
        if found is None or changes.items() <= found.values.items():
            return
        time.sleep(0.02)
