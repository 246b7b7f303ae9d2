"""What an API's rule is given, and how it is declared.

A rule stands in front of its endpoint. It refuses the request, or takes out the parts that the
caller may not have, serves the rest, and amends the response. An API without a rule is served to
nobody.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Coroutine, Iterable, Iterator
from typing import Any, Protocol, TypeAlias, TypeVar, cast

import msgspec
from msgspec.structs import replace

from millweir.protocol.configs import split_list
from millweir.protocol.errors import ErrorCode
from millweir.protocol.fields import Request, Response, ResponseT
from millweir.protocol.names import ALERTS_TOPIC, DEAD_LETTER_SOURCES
from millweir.security.acls import CLUSTER_NAME, Operation, ResourceType
from millweir.server.metadata.image import ClusterImage
from millweir.server.node.call import Call, Endpoint, Reply, RequestT, endpoints
from millweir.server.node.discovery import declared_in
from millweir.server.pending import Pending

T = TypeVar("T")
RuleFunction: TypeAlias = Callable[["Guard", RequestT], Reply | Coroutine[Any, Any, Response]]

TOPIC_DENIED = ErrorCode.TOPIC_AUTHORIZATION_FAILED
GROUP_DENIED = ErrorCode.GROUP_AUTHORIZATION_FAILED
CLUSTER_DENIED = ErrorCode.CLUSTER_AUTHORIZATION_FAILED
TRANSACTION_DENIED = ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED

_NOT_ASKED = -(2**31)
_MAX_LOGGED = 300
_OPENS_LETTERS = (Operation.READ, Operation.ALTER_CONFIGS)
"""On a dead-letter topic, these also take the right to read where its letters come from."""


class NamesTopic(Protocol):
    name: str
    topic_id: bytes


TopicT = TypeVar("TopicT", bound=NamesTopic)


class Guard:
    """One request of a user who is not a super user. `quiet` keeps a refusal out of the log."""

    __slots__ = ("_endpoint", "_realm", "call")

    def __init__(self, call: Call, endpoint: Endpoint) -> None:
        assert call.node.realm is not None
        self.call = call
        self._endpoint = endpoint
        self._realm = call.node.realm

    def may(self, operation: Operation, kind: ResourceType, name: str, quiet: bool = False) -> bool:
        if not self._allows(operation, kind, name, quiet):
            return False
        if name == ALERTS_TOPIC and kind == ResourceType.TOPIC:
            # It names groups, and a write to it can silence an alert.
            return self.cluster(Operation.ALTER, True) or self.cluster(
                Operation.CLUSTER_ACTION, True
            )
        if kind != ResourceType.TOPIC or operation not in _OPENS_LETTERS:
            return True
        sources = _letter_sources(self.call.node.image, name)
        return all(self._allows(Operation.READ, kind, source, quiet) for source in sources)

    def _allows(self, operation: Operation, kind: ResourceType, name: str, quiet: bool) -> bool:
        user, host = self.call.user, self.call.client_host
        allowed = self._realm.authorizer.allows(user, host, operation, kind, name)
        if not allowed and not quiet:
            self._realm.note(
                "denied %s on %s %r to %r at %s",
                *(operation.name, kind.name, name[:_MAX_LOGGED], user, host),
            )
        return allowed

    def topic(self, operation: Operation, name: str, quiet: bool = False) -> bool:
        return self.may(operation, ResourceType.TOPIC, name, quiet)

    def group(self, operation: Operation, group_id: str, quiet: bool = False) -> bool:
        return self.may(operation, ResourceType.GROUP, group_id, quiet)

    def transaction(self, operation: Operation, transactional_id: str, quiet: bool = False) -> bool:
        return self.may(operation, ResourceType.TRANSACTIONAL_ID, transactional_id, quiet)

    def cluster(self, operation: Operation, quiet: bool = False) -> bool:
        return self.may(operation, ResourceType.CLUSTER, CLUSTER_NAME, quiet)

    def some_topic(self, operation: Operation) -> bool:
        user, host = self.call.user, self.call.client_host
        return self._realm.authorizer.allows_some(user, host, operation, ResourceType.TOPIC)

    def topic_by_id(self, operation: Operation, topic_id: bytes) -> bool:
        """An id that is no topic's passes, so the endpoint must look it up in this same turn."""
        topic = self.call.node.image.topics_by_id.get(topic_id)
        return topic is None or self.topic(operation, topic.name)

    def topics(
        self, operation: Operation, topics: Iterable[TopicT], *, by_id: bool
    ) -> tuple[list[TopicT], list[TopicT]]:
        """The allowed and the denied, for an API that names topics by id from some version on."""
        if by_id:
            return split(topics, lambda topic: self.topic_by_id(operation, topic.topic_id))
        return split(topics, lambda topic: self.topic(operation, topic.name))

    def narrowed(self, operations: int, kind: ResourceType, name: str) -> int:
        """Those of a describe-call's bit set of operations that this caller may perform."""
        if operations == _NOT_ASKED:
            return operations
        known = (each for each in Operation if operations >> each & 1)
        return sum(1 << each for each in known if self.may(each, kind, name, quiet=True))

    def serve(
        self, request: Request[ResponseT], amend: Callable[[ResponseT], object] | None = None
    ) -> Reply:
        """Pass the request to the endpoint. `amend` changes the response in place."""
        reply = self._endpoint.serve(self.call, request)
        if amend is None or reply is None:
            return reply
        if not isinstance(reply, Pending):
            amend(cast("ResponseT", reply))
            return reply
        amended: Pending[Any] = Pending()

        def settle(done: Pending[Any]) -> None:
            try:
                if done.error is None and done.result() is not None:
                    amend(done.result())
            except Exception as error:
                amended.fail(error)
            amended.follow(done)

        reply.then(settle)
        return amended


def _letter_sources(image: ClusterImage, name: str) -> Iterator[str]:
    """The topics whose records this one holds copies of, by way of other letters too."""
    seen, unread = {name}, [name]
    while unread:
        if topic := image.topics.get(unread.pop()):
            for source in split_list(topic.configs.get(DEAD_LETTER_SOURCES, "")):
                if source and source not in seen:
                    seen.add(source)
                    unread.append(source)
                    yield source


def refusal(request: Request[Any], code: ErrorCode) -> Response:
    """The response with nothing in it but its one error code."""
    return cast("Response", request.RESPONSE(error_code=code))


def split(items: Iterable[T], is_allowed: Callable[[T], bool]) -> tuple[list[T], list[T]]:
    allowed: list[T] = []
    denied: list[T] = []
    for item in items:
        (allowed if is_allowed(item) else denied).append(item)
    return allowed, denied


class Rule(msgspec.Struct, frozen=True):
    api_keys: tuple[int, ...]
    function: RuleFunction[Any]


def guards(*requests: type[Request[Any]]) -> Callable[[RuleFunction[Any]], Rule]:
    """Declare the rule of one or more APIs, in a file of `rules/`."""
    return lambda function: Rule(tuple(request.API_KEY for request in requests), function)


@functools.cache
def rules() -> dict[int, Rule]:
    found = declared_in("millweir.server.node.security.rules")
    return {key: rule for rule in found if isinstance(rule, Rule) for key in rule.api_keys}


@functools.cache
def endpoints_for(*, is_super: bool) -> dict[int, Endpoint]:
    ruled = {key: endpoint for key, endpoint in endpoints().items() if key in rules()}
    return ruled if is_super else {key: _guarded(ruled[key], rules()[key]) for key in ruled}


def _guarded(endpoint: Endpoint, rule: Rule) -> Endpoint:
    return replace(
        endpoint, handler=lambda call, request: rule.function(Guard(call, endpoint), request)
    )
