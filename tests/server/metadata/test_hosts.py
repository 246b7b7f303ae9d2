"""Which host ids count as one host."""

import pytest

from millweir.server.metadata.hosts import count_hosts, host_id

BOOT, LATER_BOOT = "0b6f1c52-7d1e-4c0a-9a53-2f1d6e8b7a90", "e41a9d03-55c2-4f6b-8d17-c3a0b9f2e648"


@pytest.mark.parametrize(
    ("ids", "hosts"),
    [
        pytest.param([host_id("a", BOOT), host_id("b", BOOT)], 1, id="containers"),
        pytest.param([host_id("a", BOOT), host_id("a", LATER_BOOT)], 1, id="a reboot"),
        pytest.param(["a", host_id("a", BOOT), host_id("b", BOOT)], 1, id="an upgrade"),
        pytest.param([host_id("a", BOOT), host_id("b", LATER_BOOT), "c"], 3, id="machines"),
        pytest.param(["rack/1", "other/1"], 2, id="given names"),
    ],
)
def test_hosts_are_counted_by_name_and_by_boot(ids, hosts):
    assert count_hosts(ids) == hosts
