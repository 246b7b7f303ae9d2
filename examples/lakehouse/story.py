"""Four days of the shop, from its sources to gold."""

import json
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from string import Template

from . import jobs
from .shop import DAYS, MILLWEIR, Shop

_TOPICS = ["shop.orders", "shop.public.customers"]
_PATIENCE_S = 300


def tell(lake: jobs.Lake, postgres: str, bootstrap: str, directory: Path) -> None:
    shop, file = Shop(postgres, bootstrap, directory), directory / "connectors.toml"
    values = {"postgres": postgres, "catalog": lake.catalog, "warehouse": lake.warehouse}
    escaped = {name: json.dumps(text, ensure_ascii=False)[1:-1] for name, text in values.items()}
    template = Template(Path(__file__).with_name("connectors.toml").read_text())
    file.write_text(template.substitute(escaped))

    print("\n1. Three days of orders, and the customers, go into bronze.", flush=True)
    shop.open()
    with _connectors(file, bootstrap):
        _await_bronze(file, bootstrap)
        print("\n2. A stream cleans the orders into silver.", flush=True)
        jobs.stream_silver(lake)

        print("\n3. Both sources get a column, and orders of the first day come late.", flush=True)
        shop.change()
        _await_bronze(file, bootstrap)
        jobs.stream_silver(lake)

        print("\n4. The stream has dropped the late orders, so that day is backfilled.", flush=True)
        jobs.backfill_silver(lake, DAYS[0])

        print("\n5. Gold joins silver with the customers.", flush=True)
        jobs.build_gold(lake)


@contextmanager
def _connectors(file: Path, bootstrap: str) -> Iterator[None]:
    with subprocess.Popen([*MILLWEIR, "connector", "run", str(file), "-b", bootstrap]) as runner:
        try:
            yield
        finally:
            runner.terminate()


def _await_bronze(file: Path, bootstrap: str) -> None:
    """`verify` waits for a running sink to catch up, and compares its tables with their sources."""
    verify = [*MILLWEIR, "connector", "verify", str(file), "bronze", *_TOPICS, "-b", bootstrap]
    deadline = time.monotonic() + _PATIENCE_S
    while (result := subprocess.run(verify, capture_output=True, text=True)).returncode:
        if time.monotonic() > deadline:  # until then, the connectors may still be starting
            raise SystemExit(result.stdout + result.stderr)
        time.sleep(1)
    print(result.stdout, end="", flush=True)
