"""Cluster, our own API: a node's question to the controller. See `controller.commands`."""

from __future__ import annotations

from functools import partial

import msgspec

from millweir.protocol.errors import MalformedMessage
from millweir.protocol.messages.cluster import ClusterRequest, ClusterResponse
from millweir.server.controller.commands import Answer, Question, ReadImage, Reply
from millweir.server.metadata.image import ClusterImage
from millweir.server.node.call import Call, serves
from millweir.server.node.cluster.controller_channel import WRONG_PROCESS
from millweir.server.pending import Pending

_decode = msgspec.msgpack.Decoder(Question | ReadImage).decode


@serves(ClusterRequest, 0, 0)
def handle(call: Call, request: ClusterRequest) -> ClusterResponse | Pending[ClusterResponse]:
    try:
        question = _decode(request.payload)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise MalformedMessage(f"a question to the controller is malformed: {error}") from None
    membership = call.node.membership
    if isinstance(question, ReadImage):
        return call.node.disk.run(partial(_describe, membership.image.detached()))
    if question.controller != membership.incarnation:
        return ClusterResponse(WRONG_PROCESS)
    response: Pending[ClusterResponse] = Pending()

    def respond(answer: Pending[Answer]) -> None:
        if answer.error is None:
            response.resolve(ClusterResponse(payload=msgspec.msgpack.encode(answer.result())))

    answer = membership.answer(question, call.connection.on_close)
    answer.then(respond)
    call.on_abandon(lambda: answer.fail(ConnectionError()))
    return response


def _describe(image: ClusterImage) -> ClusterResponse:
    snapshot = Answer(Reply(body=image.snapshot(with_users=False)), image.position, [])
    return ClusterResponse(payload=msgspec.msgpack.encode(snapshot))
