import pytest

from tests.pipelines.conftest import no_stream_is_left_running, spark, topics  # noqa: F401
from tests.support.postgres import postgres, postgres_server  # noqa: F401
from tests.system.queries.targets import TARGETS


@pytest.fixture
def new_target(request, topics, tmp_path):  # noqa: F811
    return lambda kind: TARGETS[kind](request, topics, tmp_path)
