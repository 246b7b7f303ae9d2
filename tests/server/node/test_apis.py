"""The table of APIs: it lists each API once, and one without an ACL rule is served to nobody."""

import pkgutil
from importlib import import_module

import pytest
from msgspec.structs import replace

import millweir.server.node
from millweir.protocol.messages.describe_cluster import DescribeClusterRequest
from millweir.protocol.messages.metadata import MetadataRequest
from millweir.server.node import node
from tests.support import holds
from tests.support.apis import endpoints, listed


def test_no_two_apis_share_a_key():
    assert len(listed()) == len(endpoints())


def test_the_table_lists_every_endpoint_that_a_file_declares():
    found = pkgutil.walk_packages(millweir.server.node.__path__, "millweir.server.node.")
    declared = [
        value
        for module in (import_module(each.name) for each in found)
        for name, value in vars(module).items()
        if name.rpartition("_")[2] == "endpoint" and callable(value)
    ]
    made = [make(*[None] * make.__code__.co_argcount) for make in declared]
    assert {each.request for each in made} == {each.request for each in listed()}


@pytest.mark.parametrize("super_user", ["User:root", "User:ANONYMOUS"])
def test_an_api_without_a_rule_is_served_to_nobody(monkeypatch, super_user):
    def without_one_rule(table=node.api_table, **owners):
        return [
            replace(each, rule=None) if each.request is MetadataRequest else each
            for each in table(**owners)
        ]

    monkeypatch.setattr(node, "api_table", without_one_rule)
    monkeypatch.setitem(holds._ACLS, "super.users", super_user)
    with holds.timed_node() as timed:
        assert timed.call(DescribeClusterRequest(), 0).brokers
        assert timed.call(MetadataRequest(None), 9) is None
