"""A bank's teller on confluent-kafka, which speaks the older transaction protocol.

Run as `teller.py BOOTSTRAP NAME GROUP_PROTOCOL`. It posts each order as a debit and a credit, and
commits the order's offset in the same transaction. Some transactions it marks and aborts. Any
error ends the process, for its supervisor to start it again. `Teller.java` does the same.
"""

import faulthandler
import random
import sys

from confluent_kafka import Consumer, Producer, TopicPartition


def post(producer, consumer, order, doomed):
    producer.begin_transaction()
    fate = "doomed" if doomed else "meant"
    number, payer, payee, amount = order.value().decode().split()
    for account, change in ((payer, -int(amount)), (payee, int(amount))):
        producer.produce("ledger", f"{number} {change} {fate} python", account)
    positions = [TopicPartition("orders", order.partition(), order.offset() + 1)]
    producer.send_offsets_to_transaction(positions, consumer.consumer_group_metadata(), 30)
    if doomed:
        producer.flush(30)
        producer.abort_transaction(30)
    else:
        producer.commit_transaction(30)


def main(bootstrap, name, protocol):
    common = {"bootstrap.servers": bootstrap, "reconnect.backoff.max.ms": 200, "log_level": 3}
    writing = {"transactional.id": name, "transaction.timeout.ms": 10_000}
    # When every broker restarts, librdkafka can hang in send_offsets_to_transaction, with no
    # request in flight, until one of its connections closes.
    writing["connections.max.idle.ms"] = 5000
    producer = Producer(common | writing)
    producer.init_transactions(60)
    config = {
        "group.id": "tellers",
        "group.protocol": protocol,
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
        "fetch.wait.max.ms": 100,
    }
    if protocol == "classic":
        config |= {"session.timeout.ms": 3000, "heartbeat.interval.ms": 300}
    consumer = Consumer(common | config)
    consumer.subscribe(["orders"])
    while True:
        faulthandler.dump_traceback_later(45, exit=True)  # should it hang all the same
        order = consumer.poll(1)
        if order is not None and order.error() is None:
            if random.random() < 0.2:
                post(producer, consumer, order, doomed=True)
            post(producer, consumer, order, doomed=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
