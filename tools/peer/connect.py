"""A Kafka Connect worker with Debezium's plug-ins, as examples/ecosystem sets it up."""

import json
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from millweir.testing.reserved_port import ReservedPort
from tools.peer import jars

EXAMPLES = Path(__file__).resolve().parents[2] / "examples" / "ecosystem"
DEBEZIUM_VERSION = "3.6.0.Final"
LOGGING = "org.slf4j:slf4j-simple:1.7.36"
QUIET = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
_START_S = 180


@dataclass
class Worker:
    process: subprocess.Popen[bytes]
    rest: httpx.Client

    def create(self, name: str, config: Mapping[str, str]) -> None:
        """It waits for the worker to start."""
        deadline, answer = time.monotonic() + _START_S, "no answer"
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                response = self.rest.put(f"/connectors/{name}/config", json=config)
            except httpx.TransportError:
                pass
            else:
                if response.is_success:
                    return
                answer = response.text
                if response.status_code == 400:
                    break
            time.sleep(0.2)
        raise RuntimeError(f"Connect did not take {name}: {answer}")

    def check(self) -> None:
        if "FAILED" in (status := self.rest.get("/connectors?expand=status").text):
            raise RuntimeError(status)


def debezium_source(port: int, database: str) -> dict[str, str]:
    example: dict[str, str] = json.loads((EXAMPLES / "debezium-source.json").read_text())
    return example | {"database.port": str(port), "database.dbname": database}


def download(plugins: Sequence[str]) -> tuple[Path, list[Path]]:
    """The worker's jars, and those of Debezium's connectors of these kinds."""
    runtime = f"org.apache.kafka:connect-runtime:{jars.KAFKA_VERSION}"
    names = [f"debezium-connector-{kind}" for kind in plugins]
    return jars.download("connect", [runtime, LOGGING]), [
        jars.connect_plugin(name, f"io.debezium:{name}:{DEBEZIUM_VERSION}") for name in names
    ]


@contextmanager
def worker(
    bootstrap: str, plugins: Sequence[str], directory: Path, jvm: Sequence[str] = jars.QUICK_JVM
) -> Iterator[Worker]:
    libs, paths = download(plugins)
    port = ReservedPort()
    properties = (EXAMPLES / "worker.properties").read_text()
    properties = properties.replace("127.0.0.1:9092", bootstrap)
    properties = properties.replace("/opt/connect-plugins", ",".join(map(str, paths)))
    file = directory / "worker.properties"
    file.write_text(properties.replace("127.0.0.1:8083", port.address))
    main = "org.apache.kafka.connect.cli.ConnectDistributed"
    command = ["java", *jvm, QUIET, "-cp", str(libs / "*"), main, str(file)]
    rest = httpx.Client(base_url=f"http://{port.address}", timeout=120, trust_env=False)
    with subprocess.Popen(command) as process, closing(rest):
        try:
            yield Worker(process, rest)
        finally:
            process.kill()
            port.release()
