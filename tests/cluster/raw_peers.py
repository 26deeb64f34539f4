"""Peers that speak the wire protocol by hand, or speak it badly. Each talks only to the address that it is given."""

import contextlib
import select
import socket
import threading
from pathlib import Path

import capnp
import zmq
from harness import DEADLINE, ROOT

PROTOCOL = capnp.load(str(ROOT / "schema/protocol.capnp"), imports=[str(Path(capnp.__file__).parents[1])])
SERVER, CLIENT = 0, 3  # Roles.
PIECE = 256 << 10  # With keys, no frame may be larger.


def header(request=1, **content):
    return PROTOCOL.Envelope.new_message(version=PROTOCOL.protocolVersion, request=request, **content).to_bytes()


def read(frames):
    with PROTOCOL.Envelope.from_bytes(frames[0]) as envelope:
        return envelope.to_dict()


def key(path):
    return Path(path).read_bytes().split()[-1]


@contextlib.contextmanager
def zmq_socket(kind):
    with zmq.Context() as context, context.socket(kind) as made:
        made.linger, made.rcvtimeo, made.sndtimeo = 0, DEADLINE * 1000, DEADLINE * 1000
        yield made


def dial(dealer, address, keys):
    if keys:
        secret = key(next(keys.glob("*.key")))
        dealer.curve_serverkey, dealer.curve_secretkey = key(keys / "server.pub"), secret
        dealer.curve_publickey = zmq.curve_public(secret)
    dealer.connect(address if "://" in address else f"tcp://{address}")
    return dealer


@contextlib.contextmanager
def caller(address, keys=None, **options):
    with zmq_socket(zmq.DEALER) as dealer:
        for name, value in options.items():
            setattr(dealer, name, value)
        yield dial(dealer, address, keys)


def ask(address, keys, *frames):
    """The answer's frames, or None if the other side hangs up first."""
    with zmq_socket(zmq.DEALER) as dealer, dealer.get_monitor_socket(zmq.EVENT_DISCONNECTED) as hung_up:
        dial(dealer, address, keys).send_multipart(frames)
        ready, _, _ = zmq.select([dealer, hung_up], [], [], DEADLINE)
        dealer.disable_monitor()
        assert ready, f"{address} neither answered nor hung up"
        return dealer.recv_multipart() if dealer in ready else None


def listen(router, keys=None):
    """Lets in anybody, and returns the address."""
    if keys:
        router.curve_server, router.curve_secretkey = True, key(keys / "server.key")
    return f"127.0.0.1:{router.bind_to_random_port('tcp://127.0.0.1')}"


def connect(address):
    host, port = address.split(":")
    return socket.create_connection((host, int(port)), DEADLINE)


def greeting(mechanism):
    """Of ZMTP 3.1."""
    return (b"\xff" + bytes(7) + b"\1\x7f\3\1" + mechanism).ljust(64, b"\0")


def long_frame(size, flags=0):
    """Its header. Flag 1 announces another frame, and 4 makes it a command."""
    return bytes([2 | flags]) + size.to_bytes(8, "big")


KEYLESS_HANDSHAKE = greeting(b"NULL") + b"\4\x1c\5READY\x0bSocket-Type\0\0\0\6DEALER"


def garble(frames, draw):
    """Messages that no reader can take for `frames`: cut, random, and with too many frames."""
    yield [frames[0][: draw.randrange(len(frames[0]))], *frames[1:]]
    yield [frames[0][: draw.randrange(8)]]
    yield [draw.randbytes(draw.randrange(600)) for _ in range(draw.randint(1, 3))]
    yield frames + [b""] * 100


class Background:
    """Runs `_run` on a thread until `_stop` is set, when the `with` block ends."""

    def __enter__(self):
        self._stop, self._thread = threading.Event(), threading.Thread(target=self._run)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()


class Relay(Background):
    """Passes messages on to `target`, once that is set. Ahead of an answer, it sends what `meddle` makes of it."""

    def __init__(self, keys, meddle):
        self._keys, self._meddle = keys, meddle
        self._stack = contextlib.ExitStack()
        self._front = self._stack.enter_context(zmq_socket(zmq.ROUTER))
        self.address, self.target = listen(self._front, keys), None

    def _run(self):
        backs = {}
        while not self._stop.is_set():
            ready, _, _ = zmq.select([self._front, *backs.values()], [], [], 0.05)
            for route, back in backs.items():
                if back in ready:
                    answer = back.recv_multipart()
                    for frames in [*self._meddle(answer), answer]:
                        self._front.send_multipart([route, *frames])
            if self._front in ready:
                route, *frames = self._front.recv_multipart()
                if self.target and route not in backs:
                    backs[route] = self._stack.enter_context(caller(self.target, self._keys))
                if self.target:
                    backs[route].send_multipart(frames)

    def __exit__(self, *_):
        super().__exit__()
        self._stack.close()


class Tap(Background):
    """Copies TCP connections to `target`, once that is set, and keeps all that passes."""

    def __init__(self):
        self._port = socket.create_server(("127.0.0.1", 0))
        self.address, self.target, self.seen = f"127.0.0.1:{self._port.getsockname()[1]}", None, bytearray()

    def _run(self):
        partners = {}
        while not self._stop.is_set():
            for ready in select.select([*partners, *[self._port] * bool(self.target)], [], [], 0.05)[0]:
                with contextlib.suppress(ConnectionError):
                    if ready is self._port:
                        near, far = self._port.accept()[0], connect(self.target)
                        partners |= {near: far, far: near}
                    elif ready in partners and (chunk := ready.recv(1 << 16)):
                        self.seen += chunk
                        partners[ready].sendall(chunk)
                    elif ready in partners:
                        partners.pop(partners[ready]).close()
                        partners.pop(ready).close()
        for each in [self._port, *partners]:
            each.close()
