from tests.connectors.postgres.conftest import source  # noqa: F401
