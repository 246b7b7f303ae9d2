"""`/metrics`, which shows a scraper what its user may describe."""

from __future__ import annotations

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Route

from millweir.client.cluster import Cluster
from millweir.client.errors import NotSignedIn
from millweir.http.local_node import LocalNode
from millweir.http.metrics.exposition import CONTENT_TYPE, exposition
from millweir.http.sign_in import Visitors
from millweir.http.vitals import ask
from millweir.server.node.monitoring.reports import GroupLag, NodeReport, ReadLag, ReadNode

_ASK_FOR_PASSWORD = {"www-authenticate": 'Basic realm="millweir", charset="UTF-8"'}


def metrics_routes(node: LocalNode, visitors: Visitors) -> list[BaseRoute]:
    def read(cluster: Cluster) -> bytes:
        cluster_id = cluster.metadata([]).cluster_id or ""
        connection = cluster.connection(node.id)
        report = ask(connection, ReadNode(), NodeReport)
        return exposition(cluster_id, report, ask(connection, ReadLag(), list[GroupLag]))

    async def metrics(request: Request) -> Response:
        try:
            return Response(await visitors.run_as(request, read), media_type=CONTENT_TYPE)
        except NotSignedIn as error:
            return PlainTextResponse(f"{error}\n", 401, _ASK_FOR_PASSWORD)

    return [Route("/metrics", metrics)]
