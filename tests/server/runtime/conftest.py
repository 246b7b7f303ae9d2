import uuid
from contextlib import closing

import pytest

from tests.server.runtime.driver import RealDriver
from tests.support.etcd import EtcdCluster


@pytest.fixture(scope="module")
def etcd_cluster(tmp_path_factory):
    with EtcdCluster(tmp_path_factory.mktemp("etcd")) as cluster:
        yield cluster


@pytest.fixture
def etcd(etcd_cluster):
    """Three members, all serving, whatever the last test did to them."""
    etcd_cluster.start()
    return etcd_cluster


@pytest.fixture
def etcd_driver(etcd):
    with closing(RealDriver(etcd.url(uuid.uuid4().hex))) as driver:
        yield driver


@pytest.fixture
def sqlite_driver(tmp_path):
    with closing(RealDriver(f"sqlite:///{tmp_path}/metadata.db")) as driver:
        yield driver
