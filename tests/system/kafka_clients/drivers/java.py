"""Kafka's Java client, in one JVM that takes a call as a line of JSON (see Driver.java)."""

import json
import subprocess
import threading
from functools import partial
from pathlib import Path

from tests.support.java import java_command
from tests.system.kafka_clients.drivers.records import ClientError, Received

ASSIGNORS = {
    "range": "RangeAssignor",
    "roundrobin": "RoundRobinAssignor",
    "sticky": "StickyAssignor",
    "cooperative-sticky": "CooperativeStickyAssignor",
}
PARTITIONERS = {
    "round_robin": "org.apache.kafka.clients.producer.RoundRobinPartitioner",
    "custom": "Driver$ByLength",
}


class Driver:
    def __init__(self):
        command = java_command(Path(__file__).with_name("Driver.java"))
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._lock = threading.Lock()

    def close(self):
        with self._process:
            self._process.kill()

    def call(self, *words):
        with self._lock:
            self._process.stdin.write(json.dumps(words, default=bytes.hex).encode() + b"\n")
            self._process.stdin.flush()
            reply = json.loads(self._process.stdout.readline())
        if "error" in reply:
            raise ClientError(reply["error"])
        return reply["result"]

    def produce(self, bootstrap, topic, records, settings, partitioner):
        config = {"bootstrap.servers": bootstrap, **settings}
        if partitioner in PARTITIONERS:
            config["partitioner.class"] = PARTITIONERS[partitioner]
        return [tuple(place) for place in self.call("produce", config, topic, records)]

    def consumer(self, bootstrap, topic, settings):
        config = {"bootstrap.servers": bootstrap, **settings}
        if "assignor" in config:
            name = ASSIGNORS[config.pop("assignor")]
            config["partition.assignment.strategy"] = f"org.apache.kafka.clients.consumer.{name}"
        return Consumer(self, self.call("consumer", config, topic))


class Consumer:
    def __init__(self, driver, handle):
        self._call = partial(driver.call, "on", handle)

    def __getattr__(self, method):
        return partial(self._call, method)

    def poll(self):
        return [
            Received(_bytes(value), _bytes(key), tuple((k, _bytes(v)) for k, v in headers), *rest)
            for value, key, headers, *rest in self._call("poll")
        ]


def _bytes(text):
    return None if text is None else bytes.fromhex(text)
