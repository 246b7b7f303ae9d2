"""Where the value of a broker's, a group's or a topic's setting comes from."""

import importlib
import pkgutil

import pytest

from millweir.failure import MillweirError
from millweir.protocol.names import OFFSETS_TOPIC
from millweir.server.metadata.image import Topic
from millweir.server.metadata.records import Partition
from millweir.server.metadata.settings import (
    Setting,
    Settings,
    broker_settings,
    group_settings,
    parse_value,
)
from millweir.server.metadata.settings.kinds import render
from millweir.server.metadata.topic_config import log_config

RETENTION = "log.retention.ms"


def config_of(settings, name="t", **configs):
    configs = {key.replace("_", "."): value for key, value in configs.items()}
    return log_config(settings, Topic(name, bytes(16), [Partition((1,), (1,))], configs))


def test_the_most_specific_value_wins_and_the_next_returns_when_it_goes():
    settings, setting = Settings({RETENTION: "1"}), broker_settings()[RETENTION]
    seen = []
    for cluster, broker in [({RETENTION: "2"}, {RETENTION: "3"}), ({RETENTION: "2"}, {}), ({}, {})]:
        settings.set_dynamic(cluster, broker)
        seen.append(settings[setting])
    assert seen == [3, 2, 1]
    assert config_of(settings, retention_ms="4").retention_ms == 4


def test_stored_values_that_only_a_newer_release_understands_are_passed_over():
    settings = Settings({RETENTION: "1"})
    settings.set_dynamic({RETENTION: "a while", "not.known.yet": "1"}, {})
    assert config_of(settings, retention_ms="a while").retention_ms == 1
    timeout = group_settings()["consumer.session.timeout.ms"]
    assert settings.for_group(timeout, {timeout.name: "a while"}) == settings[timeout.default]


@pytest.mark.parametrize(("hours", "ms"), [("2", 7_200_000), ("-1", -1)])
def test_a_topics_default_is_converted_from_the_unit_of_the_brokers_setting(hours, ms):
    assert config_of(Settings({"log.retention.hours": hours})).retention_ms == ms


def test_retention_cannot_be_turned_on_for_the_coordinators_topic():
    config = config_of(Settings(), OFFSETS_TOPIC, cleanup_policy="delete")
    assert config.cleanup_policy == ("compact",)


@pytest.mark.parametrize(
    ("values", "error"),
    [
        ({"log.retention.mss": "1"}, f"unknown setting log.retention.mss.*{RETENTION}"),
        ({RETENTION: "soon"}, f"soon for configuration {RETENTION}: it must be a whole number"),
    ],
)
def test_a_mistake_is_named(values, error):
    with pytest.raises(MillweirError, match=error):
        Settings(values)


def test_every_default_reads_back_as_it_is_shown():
    for name, setting in broker_settings().items():
        if setting.default is not None:
            assert parse_value(name, setting.type, render(setting.default)) == setting.default


def test_the_settings_of_every_module_are_known():
    package = importlib.import_module("millweir.server.metadata.settings")
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        for value in vars(importlib.import_module(module.name)).values():
            assert not isinstance(value, Setting) or broker_settings().get(value.name) is value
