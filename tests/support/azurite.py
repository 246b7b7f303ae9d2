"""Azurite, Microsoft's emulator of Azure's blob storage, on loopback with a dummy account."""

import base64
import hashlib
import hmac
import subprocess
from contextlib import contextmanager, suppress
from email.utils import formatdate

import httpx

from millweir.testing.reserved_port import ReservedPort
from tests.support.programs import require
from tests.support.waiting import wait_until

ACCOUNT, KEY, CONTAINER = "dummy", b"dummy-key", "lake"


@contextmanager
def azurite(directory):
    """Gives its connection string. It has one container."""
    program, port, key = require("azurite-blob"), ReservedPort(), base64.b64encode(KEY).decode()
    command = ["env", f"AZURITE_ACCOUNTS={ACCOUNT}:{key}", program, "--blobHost", "127.0.0.1"]
    command += ["--blobPort", str(port.number), "--disableTelemetry", "--skipApiVersionCheck"]
    endpoint = f"http://{port.address}/{ACCOUNT}"
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: _make_container(endpoint), "Azurite")
            yield f"AccountName={ACCOUNT};AccountKey={key};BlobEndpoint={endpoint}"
        finally:
            process.kill()
            port.release()


def _make_container(endpoint):
    headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2021-08-06"}
    lines = ["PUT", *[""] * 11, *(f"{name}:{value}" for name, value in headers.items())]
    lines += [f"/{ACCOUNT}/{ACCOUNT}/{CONTAINER}", "restype:container"]
    signature = base64.b64encode(hmac.digest(KEY, "\n".join(lines).encode(), hashlib.sha256))
    headers["Authorization"] = f"SharedKey {ACCOUNT}:{signature.decode()}"
    with suppress(httpx.TransportError):
        url = f"{endpoint}/{CONTAINER}?restype=container"
        return httpx.put(url, headers=headers, trust_env=False).raise_for_status()
