"""SeaweedFS on loopback: a real S3 server, with an Iceberg REST catalog.

`python -m tools.peer.seaweed` runs one until it is interrupted.
"""

import fcntl
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

import httpx
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from millweir.testing.reserved_port import ReservedPort
from tools.peer.jars import BUILD, PeerUnavailable

PACKAGE = "seaweedfs=4.18"
ACCESS_KEY = "dummy-access-key"
SECRET_KEY = "dummy-secret-key"
REGION = "us-east-1"
BUCKET = "lake"
_START_S = 120
_CATALOG_PORT = "s3.port.iceberg"


def program() -> Path:
    """The `weed` on the path, or conda-forge's, which micromamba installs under build/."""
    if on_path := shutil.which("weed"):
        return Path(on_path)
    home = BUILD / "programs" / "seaweedfs"
    home.parent.mkdir(parents=True, exist_ok=True)
    with home.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # test workers get here together
        if not (home / "bin" / "weed").exists():
            if not shutil.which("micromamba"):
                raise PeerUnavailable("SeaweedFS is not installed, nor micromamba to install it")
            create = ["micromamba", "create", "-qy", "-p", str(home), "-c", "conda-forge", PACKAGE]
            subprocess.run(create, check=True)
    return home / "bin" / "weed"


def environment(endpoint: str) -> dict[str, str]:
    """With these variables, a client uses that endpoint and nobody's real keys."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_REGION": REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
    }


class SeaweedFS:
    """It has the bucket `BUCKET`. A `shared` one is that which MILLWEIR_SEAWEED names, if any."""

    def __init__(self, *, shared: bool = False) -> None:
        self._running = os.environ.get("MILLWEIR_SEAWEED") if shared else None
        self._undo = ExitStack()

    def __enter__(self) -> Self:
        if self._running:
            self.endpoint, self.catalog_url = self._running.split(",")
            return self
        self._program = program()
        with ExitStack() as undo:
            self._directory = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="weed-")))
            names = ["master", "volume", "filer", "s3"]
            self._ports = {}
            for flag in [f"{n}.port{g}" for n in names for g in ("", ".grpc")] + [_CATALOG_PORT]:
                port = ReservedPort()
                undo.callback(port.release)
                self._ports[flag] = port.number
            self.endpoint = f"http://127.0.0.1:{self._ports['s3.port']}"
            self.catalog_url = f"http://127.0.0.1:{self._ports[_CATALOG_PORT]}"
            self._start()
            undo.callback(self._stop)
            self._wait_until_it_stores()
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    @property
    def pid(self) -> int:
        return self._process.pid

    def _start(self) -> None:
        keys = {"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}
        user = {"name": "tests", "credentials": [keys], "actions": ["Admin"]}
        (self._directory / "keys.json").write_text(json.dumps({"identities": [user]}))
        # Without the three addresses, it would listen on the machine's outer one.
        flags = self._ports | {
            "dir": self._directory,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "s3.ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 30_000,
            "volume.max": 100,
            "volume.preStopSeconds": 0,
            "filer": "true",
            "filer.localSocket": self._directory / "filer.sock",
            "s3": "true",
            "s3.config": self._directory / "keys.json",
            "s3.localSocket": self._directory / "s3.sock",
        }
        command = [str(self._program), "server", *(f"-{k}={v}" for k, v in flags.items())]
        with (self._directory / "log").open("ab") as log:
            self._process = subprocess.Popen(command, cwd=self._directory, stdout=log, stderr=log)

    def _stop(self) -> None:
        self._process.kill()
        self._process.wait()
        for port in self._ports.values():
            for left in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                left.unlink()

    def _wait_until_it_stores(self) -> None:
        deadline = time.monotonic() + _START_S
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError, httpx.TransportError):
                socket.create_connection(("127.0.0.1", self._ports["s3.port"])).close()
                self.request("PUT", f"/{BUCKET}")
                # After its first write, it holds up others until it is 15 seconds old.
                if all(self.request("PUT", f"/{BUCKET}/ready", b"x").is_success for _ in "12"):
                    self.request("DELETE", f"/{BUCKET}/ready")
                    return
            time.sleep(0.1)
        raise RuntimeError(f"SeaweedFS did not start: {(self._directory / 'log').read_text()}")

    def request(self, method: str, path: str, body: bytes = b"") -> httpx.Response:
        """A signed request to its S3 port."""
        request = AWSRequest(method, self.endpoint + path, data=body)
        S3SigV4Auth(Credentials(ACCESS_KEY, SECRET_KEY), "s3", REGION).add_auth(request)
        headers = dict(request.headers.items())
        url = self.endpoint + path
        return httpx.request(
            method, url, content=body, headers=headers, trust_env=False, timeout=30
        )


if __name__ == "__main__":
    if sys.argv[1:] == ["--install"]:
        print(program())
        sys.exit()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), SeaweedFS() as server:
        print(f"MILLWEIR_SEAWEED={server.endpoint},{server.catalog_url}", flush=True)
        signal.pause()
