from tests.support.postgres import postgres, postgres_server  # noqa: F401
from tests.support.tables import synced, table  # noqa: F401
