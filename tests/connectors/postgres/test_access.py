"""A source with no more rights than it needs, and one on a cluster without a registry."""

import pytest

import millweir
from millweir.client.admin.own_topics import Keep, ensure_topic
from millweir.client.cluster import Cluster
from millweir.connectors import ledger
from millweir.connectors.postgres.source import PostgresSource
from millweir.schemas.captured import TABLE_HEADER, from_header
from tests.support.security import SASL, Secured, acl, cluster_of
from tools.peer.kafka import Kafka

TABLE = """
    CREATE TABLE t (id int PRIMARY KEY, n int, body text);
    ALTER TABLE t ALTER body SET STORAGE EXTERNAL; INSERT INTO t VALUES (1, 0, repeat('x', 9000))
"""


def change_and_copy(source, postgres):
    source.until_detail("following")
    postgres.execute("UPDATE t SET n = 1; UPDATE t SET n = 2, body = 'small'")
    source.until_equal("t")
    postgres.execute("ALTER TABLE t ALTER n TYPE text")
    source.until_equal("t")
    assert source.errors == []
    return [record for record in source.partitions("t")[0] if record.value][-1]


def test_it_needs_only_to_write_its_topics_and_own_its_tables(source, postgres):
    role = source.name.replace("-", "_")
    postgres.execute(f"""{TABLE};
        CREATE ROLE "{role}" LOGIN REPLICATION; ALTER TABLE t OWNER TO "{role}";
        GRANT CREATE ON DATABASE {postgres.name} TO "{role}";
        GRANT USAGE ON SCHEMA public TO "{role}"
    """)
    with millweir.Broker(settings=SASL) as broker:
        secured = Secured(broker.client_settings, broker=broker)
        secured.add_users("source")
        secured.grant(
            *(
                acl("source", may, "topic", ledger.TOPIC)
                for may in ("read", "write", "describe_configs")
            ),
            acl("source", "write", "transactional_id", f"millweir-connector-{source.name}"),
            acl("source", "write", "topic", source.topic("t")),
        )
        source.broker, source.cluster = broker, cluster_of(secured.admin)
        ledger.ensure(source.cluster)
        ensure_topic(source.cluster, source.topic("t"), Keep.UNTIL_TOLD)
        source.client = secured.settings("source")
        source.settings = PostgresSource(postgres.url.replace("postgres@", f"{role}@"), ["t"])
        source.start()
        assert source.described(change_and_copy(source, postgres)).columns[1].type.sql == "text"
        source.stop()


@pytest.mark.soak
def test_on_apache_kafka_each_record_carries_its_types(source, postgres):
    postgres.execute(TABLE)
    with Kafka() as kafka:
        source.broker, source.cluster = kafka, Cluster(kafka.bootstrap_servers)
        source.start("t")
        record = change_and_copy(source, postgres)
        assert from_header(dict(record.headers)[TABLE_HEADER]).columns[1].type.sql == "text"
        source.stop()
