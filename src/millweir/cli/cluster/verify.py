"""`millweir cluster verify`: have every node read all its records, and repair what is damaged."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Annotated

import typer

from millweir.cli import units
from millweir.cli.cluster import survey
from millweir.cli.connecting import connect
from millweir.cli.options import (
    DEFAULT_BOOTSTRAP,
    Bootstrap,
    ClientSettings,
    Output,
    OutputFormat,
)
from millweir.cli.tables import counted, print_rows
from millweir.cli.terminal import complain
from millweir.client.cluster import Cluster
from millweir.client.connection import Connection
from millweir.client.errors import Refused, Unreachable
from millweir.protocol.messages.scrub import AWAIT, BEGIN, VerifyRequest
from millweir.server.metadata.image import Topic

_ADVICE = {
    "lost": "no replica has the lost records; Kafka's clients skip them, and ours say so",
    "waiting": "start the nodes that are down, so that the waiting records can be copied",
    "damaged": "a damaged segment could not be written again; is the disk full?",
}


@dataclass
class _Findings:
    replicas: int = 0
    size: int = 0
    rows: list[dict[str, object]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def verify(
    topics: Annotated[
        list[str] | None, typer.Option("--topic", help="Only this topic. May be repeated.")
    ] = None,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    extra: ClientSettings = None,
    output: Output = OutputFormat.TEXT,
) -> None:
    """Check every stored batch, and repair damage from other replicas. Fails if any remains."""
    with connect(bootstrap, extra) as cluster:
        image = survey.read_image(cluster)
        chosen = [image.topics[name] for name in sorted(survey.known_topics(image, topics))]
        holders = {id for topic in chosen for each in topic.partitions for id in each.replicas}
        connections = {id: _connection(cluster, id) for id in sorted(holders)}
        with ThreadPoolExecutor(max(len(holders), 1)) as pool:
            nodes = list(pool.map(lambda id: _check_node(id, connections[id], chosen), connections))
    rows = [row for node in nodes for row in node.rows]
    if rows:
        print_rows(rows, output)
    if output is OutputFormat.TEXT:
        count, size = sum(node.replicas for node in nodes), sum(node.size for node in nodes)
        outcome = counted(len(rows), "damaged range") if rows else "no damage"
        print(f"Checked {counted(count, 'replica')}, {units.size(size)}: {outcome}.")
    problems = [problem for node in nodes for problem in node.problems]
    problems += [text for state, text in _ADVICE.items() if any(r["state"] == state for r in rows)]
    for problem in problems:
        complain(problem)
    if problems:
        raise typer.Exit(1)


def _connection(cluster: Cluster, node_id: int) -> Connection | None:
    try:
        return cluster.connection(node_id)
    except (Unreachable, Refused):
        return None


def _check_node(node_id: int, connection: Connection | None, topics: list[Topic]) -> _Findings:
    findings = _Findings()
    if connection is None:
        findings.problems.append(f"node {node_id} is down, so its replicas were not checked")
        return findings
    try:
        for topic in topics:
            for index, partition in enumerate(topic.partitions):
                if node_id in partition.replicas:
                    _check_replica(node_id, connection, topic, index, findings)
    except Unreachable as error:
        findings.problems.append(f"node {node_id} was not checked to the end: {error}")
    return findings


def _check_replica(
    node_id: int, connection: Connection, topic: Topic, index: int, findings: _Findings
) -> None:
    reply = connection.call(VerifyRequest(topic.id, index, BEGIN))
    while not reply.done:
        reply = connection.call(VerifyRequest(topic.id, index, AWAIT))
    findings.replicas += reply.problem is None
    findings.size += reply.size
    place = {"topic": topic.name, "partition": index, "node": node_id}
    findings.rows += (
        {
            **place,
            "first_offset": each.first_offset,
            "last_offset": each.last_offset,
            "state": each.state,
        }
        for each in reply.damage
    )
    if reply.problem:
        findings.problems.append(f"{topic.name}-{index} on node {node_id}: {reply.problem}")
