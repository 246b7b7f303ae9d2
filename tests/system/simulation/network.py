"""A simulated TCP network between named hosts.

As in TCP, a connection delivers a prefix of what was sent, in order. A cut route holds its traffic
until it heals, and a reset drops what is under way. A killed process closes its connections; a
host without power says nothing, and resets them only when it is back and hears from the peer.
"""

import errno
from collections import deque
from functools import partial

from millweir.server.node.endpoint import MAX_INLINE_FRAME

SIZE_PREFIX = 4


class SimNetwork:
    """The wires. `attach` gives a process its `ports.Network`."""

    def __init__(self, clock, random, delay_ms=(0.1, 1.0), window=256 * 1024):
        self.clock = clock
        self.random = random
        self.delay_ms = delay_ms
        self.window = window
        """Bytes that a sender may be ahead of its reader before they count as unsent."""
        self.slow_routes = {}
        """(source, target) -> the most extra delay, in ms."""
        self.links = {}
        """Every open end, as an ordered set."""
        self.servers = {}
        self._cuts = set()
        self._dark = set()
        self._parked = {}

    def attach(self, host, process=None):
        """`process` is a `ProcessClock`; killing it closes the process's sockets."""
        return Sockets(self, host, process or self.clock.process())

    def cut(self, source, target):
        """Hold what `source` sends to `target`. The other direction goes on."""
        self._cuts.add((source, target))

    def heal(self, source=None, target=None):
        """Restore one route, or all."""
        if source is None:
            self._cuts.clear()
        else:
            self._cuts.discard((source, target))
        self._retransmit()

    def stall(self, pipes):
        """Hold what these connections carry, while new ones get through."""
        for pipe in pipes:
            pipe.stalled = True

    def release(self, pipes):
        for pipe in pipes:
            pipe.stalled = False
        self._retransmit()

    def power_off(self, host):
        """Call before killing the host's processes, so that nobody hears of it."""
        self._dark.add(host)
        for link in list(self.links):
            if link.local_host == host:
                link.vanish()

    def power_on(self, host):
        self._dark.discard(host)
        self._retransmit()

    def is_open(self, source, target):
        return target not in self._dark and (source, target) not in self._cuts

    def delay(self, source, target):
        low, high = self.delay_ms
        return self.random.uniform(low, high + self.slow_routes.get((source, target), 0))

    def park(self, pipe):
        self._parked[pipe] = None

    def _retransmit(self):
        parked, self._parked = self._parked, {}
        for pipe in parked:
            self.clock.call_later(self.random.uniform(0, 200), pipe.arrive)


class Sockets:
    """One process's `ports.Network`."""

    def __init__(self, network, host, process):
        self.network = network
        self.host = host
        self.process = process
        process.on_kill(self._close_all)

    def listen(self, host, port, accept):
        servers = self.network.servers
        port = port or 1 + max((taken for _, taken in servers), default=40_000)
        if (self.host, port) in servers:
            raise OSError(errno.EADDRINUSE, "Address already in use")
        server = servers[self.host, port] = SimServer(self, port, accept)
        return server

    def connect(self, host, port, listener):
        link = SimLink(self, host)
        link.listener = listener
        link.pipe.opening = True
        link.pipe.put(partial(self._knock, link, port))
        return link

    def _knock(self, caller, port):
        caller.pipe.opening = False
        server = self.network.servers.get((caller.peer_host, port))
        if server is None:
            back = Pipe(self.network, caller.peer_host, self.host)
            back.put(partial(caller.hear_close, refused=True))
            return
        link = SimLink(server.sockets, self.host)
        link.peer, caller.peer = caller, link
        server.sockets.process.call_soon(partial(server.admit, link))

    def _close_all(self):
        for server in list(self.network.servers.values()):
            if server.sockets is self:
                server.close()
        for link in list(self.network.links):
            if link.sockets is self:
                link.close()


class SimServer:
    def __init__(self, sockets, port, accept):
        self.sockets = sockets
        self.port = port
        self._accept = accept

    def admit(self, link):
        if self._accept is None:
            link.close()
        elif not link.closed:
            link.listener = self._accept(link)
            link.wake()

    def close(self):
        if self._accept is not None:
            self._accept = None
            del self.sockets.network.servers[self.sockets.host, self.port]


class Pipe:
    """One direction of a connection: calls that take effect at the far end, in order."""

    def __init__(self, network, source, target):
        self._network = network
        self._route = (source, target)
        self.stalled = False
        self.opening = False
        """A handshake needs the way back too."""
        self._under_way = deque()
        self._moving = False

    def put(self, effect):
        network = self._network
        delay = network.delay(*self._route)
        self._under_way.append((network.clock.now + delay, effect))
        if not self._moving:
            self._moving = True
            network.clock.call_later(delay, self.arrive)

    def drop(self):
        self._under_way.clear()

    def arrive(self):
        network, under_way = self._network, self._under_way
        unanswered = self.opening and not network.is_open(*reversed(self._route))
        if under_way and (self.stalled or unanswered or not network.is_open(*self._route)):
            network.park(self)
            return
        if under_way:
            under_way.popleft()[1]()
        if under_way:
            network.clock.call_later(under_way[0][0] - network.clock.now, self.arrive)
        else:
            self._moving = False


class SimLink:
    """A `ports.Link`."""

    def __init__(self, sockets, peer_host):
        self.sockets = sockets
        self.local_host = sockets.host
        self.peer_host = peer_host
        self.listener = None
        self.peer = None
        self.closed = False
        self.unsent = 0
        self.unread = 0
        """Bytes that have left this end and that the peer has not yet taken."""
        self.pipe = Pipe(sockets.network, sockets.host, peer_host)
        self._outbox = deque()
        self._inbox = deque()
        self._paused = False
        self._waking = False
        self._refused = None
        sockets.network.links[self] = None

    def send(self, chunks):
        if self.closed:
            return
        if self._outbox or self.unread >= self.sockets.network.window:
            # Kept uncopied, as the real link may: changing a chunk after sending it must show.
            self._outbox.append(list(chunks))
            self.unsent += sum(map(len, chunks))
        else:
            self._transmit(chunks)

    def pause(self):
        self._paused = True

    def resume(self):
        self._paused = False
        self.wake()

    def close(self):
        if not self.closed:
            self._shut()
            self.pipe.put(self._close_peer)

    def vanish(self):
        self._shut()
        self.pipe.drop()

    def reset(self):
        """Lose what is under way in both directions, and tell both ends."""
        for end in (self, self.peer):
            if end is not None:
                end.pipe.drop()
                end.hear_close(refused=False)

    def hear_close(self, refused):
        if self._refused is None:
            self._refused = refused
            self.wake()

    def wake(self):
        if not self._waking and (self._inbox or self._refused is not None):
            self._waking = True
            self.sockets.process.call_soon(self._deliver)

    def _shut(self):
        self.closed = True
        self.unsent = 0
        self._outbox.clear()
        self._inbox.clear()
        self.sockets.network.links.pop(self, None)

    def _close_peer(self):
        if self.peer is not None:
            self.peer.hear_close(refused=False)

    def _transmit(self, chunks):
        data = b"".join(chunk.read() if hasattr(chunk, "read") else chunk for chunk in chunks)
        if len(data) != sum(map(len, chunks)):
            self.reset()  # A file was truncated under its slice, so the frame can't be finished.
        elif self._refused is None:
            self.unread += len(data)
            self.pipe.put(partial(self._land, data))

    def _land(self, data):
        peer = self.peer
        if peer is None:
            return
        if peer.closed:
            peer.pipe.put(peer._close_peer)
            return
        position = 0
        while position < len(data):
            start = position + SIZE_PREFIX
            position = start + int.from_bytes(data[position:start], "big")
            assert position <= len(data), "a link was given part of a frame"
            peer._inbox.append(bytearray(data[start:position]))
        peer.wake()

    def _deliver(self):
        self._waking = False
        if self.listener is None:
            return
        process = self.sockets.process
        while self._inbox and not self._paused and process.alive:
            frame = self._inbox.popleft()
            self.peer._make_room(SIZE_PREFIX + len(frame))
            self.listener.on_frame(memoryview(frame))
            if len(frame) <= MAX_INLINE_FRAME:
                frame[:] = b"\xdd" * len(frame)  # It is reused: whoever kept a view finds out.
        if self._refused is not None and not self.closed and process.alive:
            self._shut()
            self.listener.on_closed(self._refused)

    def _make_room(self, size):
        self.unread -= size
        if self._outbox:
            self.sockets.process.call_soon(self._drain)

    def _drain(self):
        if not self._outbox:
            return
        while self._outbox and self.unread < self.sockets.network.window:
            chunks = self._outbox.popleft()
            self.unsent -= sum(map(len, chunks))
            self._transmit(chunks)
        if not self._outbox:
            self.listener.on_drained()
