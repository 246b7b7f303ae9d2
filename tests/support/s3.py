"""SeaweedFS as the tests' S3, and a proxy that makes it slow, fail or lose replies.

Every process of a test run has the same endpoint and dummy keys in its environment, so a shared
broker or Spark session that was started earlier can use the store too. That endpoint is the proxy,
which passes requests on untouched but for a test's faults, and these hit only that test's prefix.
"""

import http.client
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from millweir.buckets.opening import open_bucket
from tests.support.programs import missing
from tools.peer import seaweed
from tools.peer.jars import PeerUnavailable

FAIL = "answer 503, and do nothing"
DENY = "answer 403, and do nothing"
LOSE_REPLY = "carry it out, and close the connection"
FAIL_AFTER = "carry it out, and answer 500"
IGNORE_CONDITIONS = "carry it out without If-Match and If-None-Match"
FLIP_A_BIT = "change the middle byte of the reply"


@dataclass
class Request:
    method: str
    target: str
    """The path and the query. A listing has its prefix in the query."""
    headers: dict
    body: bytes
    reply_bytes: int = 0

    @property
    def is_conditional(self):
        return "if-match" in self.headers or "if-none-match" in self.headers


class Prefix:
    """A place of one test's own in the store, with the requests that were made for it."""

    def __init__(self, server, name):
        self.server = server
        self.name = name
        self.url = f"s3://{seaweed.BUCKET}/{name}"
        self.requests = []
        self.fault = lambda request: None
        """Gives one of the faults above, or None. It may sleep, or kill a process, first."""

    def bucket(self):
        """Past the proxy, so that it has no faults and counts no requests."""
        return open_bucket(self.url, "the test", {"aws_endpoint": self.server.endpoint})

    def keys(self, directory=""):
        return [each.key for each in self.bucket().list(directory)]

    @contextmanager
    def faulty(self, fault):
        """`fault` is one of those above for every request, or a function as `self.fault`."""
        before, self.fault = self.fault, fault if callable(fault) else lambda request: fault
        try:
            yield
        finally:
            self.fault = before


def slow(seconds):
    return lambda request: time.sleep(seconds)


class Proxy(ThreadingHTTPServer):
    """It listens from the start of a run. SeaweedFS starts when a test first asks for a prefix."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.prefixes = {}
        self.seaweed = None
        self._started = ExitStack()
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    def prefix(self, name):
        if self.seaweed is None:
            try:
                self.seaweed = self._started.enter_context(seaweed.SeaweedFS(shared=True))
            except PeerUnavailable as error:
                missing(str(error))
        self.prefixes[name] = Prefix(self.seaweed, name)
        return self.prefixes[name]

    def close(self):
        self.shutdown()
        self.server_close()
        self._started.close()

    def handle_error(self, request, client_address):
        """Tests kill clients in mid-request."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    upstream = None

    def handle_any(self):
        size = int(self.headers.get("Content-Length", 0))
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(size)
        if len(body) < size:
            raise ConnectionError
        request, fault = Request(self.command, unquote(self.path), headers, body), None
        about = request.target + (body.decode() if self.path.endswith("?delete") else "")
        for prefix in list(self.server.prefixes.values()):
            if prefix.name in about:
                fault = prefix.fault(request)
                request.body = b""  # not kept
                prefix.requests.append(request)
        if fault in (FAIL, DENY):
            return self._refuse(*((503, "SlowDown") if fault == FAIL else (403, "AccessDenied")))
        if fault == IGNORE_CONDITIONS:
            headers = self._unconditional(body)
        reply, data = self._forward(headers, body)
        request.reply_bytes = len(data)
        if fault == LOSE_REPLY:
            raise ConnectionError
        if fault == FAIL_AFTER:
            return self._refuse(500, "InternalError")
        if fault == FLIP_A_BIT and data:
            data = bytearray(data)
            data[len(data) // 2] ^= 1
        self._answer(reply.status, dict(reply.getheaders()), data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_any

    def _forward(self, headers, body):
        if self.upstream is None:
            address = self.server.seaweed.endpoint.removeprefix("http://")
            self.upstream = http.client.HTTPConnection(address)
        headers.pop("expect", None)
        self.upstream.request(self.command, self.path, body or None, headers)
        reply = self.upstream.getresponse()
        return reply, reply.read()

    def _unconditional(self, body):
        request = AWSRequest(self.command, self.server.seaweed.endpoint + self.path, data=body)
        keys = Credentials(seaweed.ACCESS_KEY, seaweed.SECRET_KEY)
        S3SigV4Auth(keys, "s3", seaweed.REGION).add_auth(request)
        return dict(request.headers.items())

    def _refuse(self, status, code):
        self._answer(status, {}, f"<Error><Code>{code}</Code></Error>".encode())

    def _answer(self, status, headers, data):
        self.send_response_only(status)
        headers.pop("Transfer-Encoding", None)
        for name, value in ({"Content-Length": len(data)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def finish(self):
        if self.upstream is not None:
            self.upstream.close()
        with suppress(OSError):
            super().finish()
