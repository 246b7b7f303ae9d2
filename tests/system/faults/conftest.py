from contextlib import ExitStack

import pytest

import millweir


@pytest.fixture
def start_cluster():
    """Starts nodes and creates the topic that `Traffic` uses. A failure shows the nodes' logs."""
    from tests.system.faults.rig import PARTITIONS, TOPIC

    with ExitStack() as started:

        def start(nodes=3, replication_factor=None, **options):
            broker = started.enter_context(millweir.Broker(nodes, **options))
            for node in broker.nodes:
                started.callback(_print_log, node)
            broker.create_topic(TOPIC, PARTITIONS, replication_factor)
            return broker

        yield start


def _print_log(node):
    print(f"--- {node}\n{node.log_file.read_text()[-6000:]}")
