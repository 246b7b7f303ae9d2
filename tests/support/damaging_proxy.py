"""A proxy before one node, which changes bytes of its replies as a bad network card would."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


@contextmanager
def damaging_proxy(address, good, bad):
    """Yields an address at which the node's replies have `bad` in place of `good`."""
    host, port = address.split(":")

    def advertised(number):
        return host.encode() + int(number).to_bytes(4)

    def pass_requests(client, node):
        with suppress(OSError):
            while data := client.recv(65536):
                node.sendall(data)
            node.shutdown(socket.SHUT_RDWR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection((host, int(port))) as node:
                asking = threading.Thread(target=pass_requests, args=(self.request, node))
                asking.daemon = True
                asking.start()
                with node.makefile("rb") as replies:
                    while size := replies.read(4):
                        reply = replies.read(int.from_bytes(size)).replace(good, bad)
                        reply = reply.replace(advertised(port), advertised(own_port))
                        self.request.sendall(size + reply)

    with socketserver.ThreadingTCPServer((host, 0), Handler) as server:
        server.daemon_threads = True
        own_port = server.server_address[1]
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"{host}:{own_port}"
        finally:
            server.shutdown()
