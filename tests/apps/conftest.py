"""Apps on the shared broker, in this process or in processes that a test may kill."""

import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from confluent_kafka import TopicPartition

from millweir.apps import App
from tests.support.postgres import postgres, postgres_server  # noqa: F401
from tests.support.spark import Topics


@pytest.fixture
def topics(bootstrap, unique_name):
    return Topics(bootstrap, unique_name)


@pytest.fixture
def new_app(bootstrap):
    with ExitStack() as apps:
        yield lambda **options: apps.enter_context(App(bootstrap, **options))


@pytest.fixture
def app(new_app):
    return new_app()


@pytest.fixture
def cut_off():
    """`with cut_off(table):` keeps a running table of one partition from its brokers."""

    @contextmanager
    def outage(table):
        mirror, partitions = table._mirror(), [TopicPartition(table._topic, 0)]
        begun, over = threading.Event(), threading.Event()

        def read_nothing():
            del mirror._read
            mirror._consumer.pause(partitions)
            begun.set()
            over.wait(120)
            mirror._consumer.resume(partitions)

        mirror._read = read_nothing
        assert begun.wait(60)
        try:
            yield
        finally:
            over.set()

    return outage


@pytest.fixture
def spawn(bootstrap):
    """Runs a function of programs.py in a new process: `spawn(name, *arguments)`."""
    with ExitStack() as processes:

        def start(name, *arguments):
            script = Path(__file__).with_name("programs.py")
            command = [sys.executable, script, bootstrap, name, *map(str, arguments)]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = processes.enter_context(subprocess.Popen(command, **pipes))
            processes.callback(process.kill)
            return process

        yield start
