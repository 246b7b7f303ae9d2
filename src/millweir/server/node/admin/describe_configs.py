"""DescribeConfigs, from this node's image and settings.

v1: synonyms and sources. v2: throttling. v3: types and documentation. v4: flexible.
"""

from __future__ import annotations

from millweir.protocol.configs import ConfigSource, Resource
from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.describe_configs import (
    DescribeConfigsRequest,
    DescribeConfigsResource,
    DescribeConfigsResourceResult,
    DescribeConfigsResponse,
    DescribeConfigsResult,
    DescribeConfigsSynonym,
)
from millweir.protocol.names import topic_name_problem
from millweir.server.metadata.described import Described, Synonym, broker_id_of, describe
from millweir.server.metadata.settings.kinds import WireType
from millweir.server.metadata.settings.security import SECURITY_PROTOCOL
from millweir.server.node.call import Call, serves
from millweir.server.node.parts import Parts

MAX_RESOURCES = 10_000
"""Each is answered with dozens of configs, so a small request could ask for a huge response."""
_RESOURCE_WORK = 50


@serves(DescribeConfigsRequest, 1, 4, Parts("resources", "results"))
async def handle(call: Call, request: DescribeConfigsRequest) -> DescribeConfigsResponse:
    response = DescribeConfigsResponse()
    limit = max(MAX_RESOURCES, len(call.node.image.topics))
    for asked in request.resources:
        call.spent += 1
        result = DescribeConfigsResult(0, None, asked.resource_type, asked.resource_name)
        try:
            if call.spent > limit:
                raise KafkaError(ErrorCode.INVALID_REQUEST, f"Ask for at most {limit} resources.")
            wanted = set()
            for key in asked.configuration_keys or ():
                await call.step()
                wanted.add(key)
            await call.step(_RESOURCE_WORK)
            result.configs = [
                _entry(config, request)
                for config in _describe(call, asked)
                if not wanted or config.name in wanted
            ]
        except KafkaError as error:
            result.error_code, result.error_message = error.code, error.message
        response.results.append(result)
    return response


def _describe(call: Call, asked: DescribeConfigsResource) -> list[Described]:
    node, name = call.node, asked.resource_name
    if asked.resource_type == Resource.TOPIC:
        problem = topic_name_problem(name)
        if problem is not None:
            raise KafkaError(ErrorCode.INVALID_TOPIC_EXCEPTION, problem)
        if name not in node.image.topics:
            raise KafkaError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
    elif asked.resource_type == Resource.BROKER:
        if name and broker_id_of(name) != node.id:
            raise KafkaError(
                ErrorCode.INVALID_REQUEST,
                f"Unexpected broker id, expected {node.id} or empty string, but received "
                f"{name[:300]}",
            )
    elif asked.resource_type == Resource.GROUP:
        if not name:
            raise KafkaError(ErrorCode.INVALID_REQUEST, "Group name must not be empty")
    else:
        raise KafkaError(
            ErrorCode.INVALID_REQUEST, f"Unsupported resource type: {asked.resource_type}"
        )
    described = describe(node.image, node.settings, node.id, Resource(asked.resource_type), name)
    if asked.resource_type != Resource.BROKER:
        return described
    if not name:  # It stands for the cluster's defaults, and has only what was set there.
        return [each for each in described if each.source is ConfigSource.CLUSTER]
    return described + _flags(call)


def _flags(call: Call) -> list[Described]:
    """What `serve` takes as flags, under the names that Kafka's tools look for."""
    node = call.node
    registered = node.image.brokers[node.id]

    def listener(host: str, port: int) -> str:
        host = f"[{host}]" if ":" in host else host
        return f"{node.settings[SECURITY_PROTOCOL]}://{host}:{port}"

    listening = listener(node.options.listen_host, node.listener.port)
    advertised = listener(registered.host, registered.port)
    return [
        Described(
            name,
            value,
            kind,
            f"Set with {flag}.",
            [Synonym(name, value, ConfigSource.STATIC)],
            True,
        )
        for name, value, kind, flag in (
            ("node.id", str(node.id), WireType.INT, "--node-id"),
            ("broker.id", str(node.id), WireType.INT, "--node-id"),
            ("listeners", listening, WireType.LIST, "--listen"),
            ("advertised.listeners", advertised, WireType.LIST, "--advertise"),
            ("log.dirs", node.options.data_dir, WireType.LIST, "--data-dir"),
        )
    ]


def _entry(config: Described, request: DescribeConfigsRequest) -> DescribeConfigsResourceResult:
    synonyms = config.synonyms if request.include_synonyms else []
    return DescribeConfigsResourceResult(
        name=config.name,
        value=config.value,
        read_only=config.read_only,
        config_source=config.source,
        is_sensitive=config.is_sensitive,
        synonyms=[DescribeConfigsSynonym(*synonym) for synonym in synonyms],
        config_type=config.wire_type,
        documentation=config.doc if request.include_documentation else None,
    )
