"""Reading and changing the settings of a topic or a group."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from millweir.client.cluster import Cluster
from millweir.client.errors import check
from millweir.protocol.configs import ConfigSource, Resource
from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.describe_configs import (
    DescribeConfigsRequest,
    DescribeConfigsResource,
    DescribeConfigsResourceResult,
)
from millweir.protocol.messages.incremental_alter_configs import (
    AlterableConfig,
    AlterConfigsResource,
    IncrementalAlterConfigsRequest,
)

_SET, _DELETE = 0, 1
_NOT_ALLOWED = (ErrorCode.TOPIC_AUTHORIZATION_FAILED, ErrorCode.GROUP_AUTHORIZATION_FAILED)


def describe_configs(
    cluster: Cluster, kind: Resource, name: str
) -> list[DescribeConfigsResourceResult] | None:
    """By name. None for a person who may see the thing, but not its settings."""
    request = DescribeConfigsRequest([DescribeConfigsResource(kind, name, None)])
    [result] = cluster.call_any(request).results
    if result.error_code in _NOT_ALLOWED:
        return None
    check(result.error_code, f"read the settings of {name!r}", result.error_message)
    return sorted(result.configs, key=lambda each: each.name)


def is_own(config: DescribeConfigsResourceResult) -> bool:
    """Whether it was set on the topic, or on the group, itself."""
    return config.config_source in (ConfigSource.TOPIC, ConfigSource.GROUP)


def read_configs(
    cluster: Cluster, kind: Resource, name: str, *, defaults: bool = False
) -> dict[str, str | None] | None:
    described = describe_configs(cluster, kind, name)
    if described is None:
        return None
    return {each.name: each.value for each in described if defaults or is_own(each)}


def alter_configs(
    cluster: Cluster,
    kind: Resource,
    name: str,
    values: Mapping[str, str],
    unset: Sequence[str],
    *,
    validate_only: bool = False,
) -> None:
    changes = [AlterableConfig(key, _SET, value) for key, value in values.items()]
    changes += [AlterableConfig(key, _DELETE, None) for key in unset]
    if changes:
        resources = [AlterConfigsResource(kind, name, changes)]
        request = IncrementalAlterConfigsRequest(resources, validate_only)
        [result] = cluster.call_any(request).responses
        check(result.error_code, f"change the settings of {name!r}", result.error_message)
