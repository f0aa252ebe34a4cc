"""Messages between the driver and its workers, over ZeroMQ.

CURVE encrypts each connection, and authenticates both ends with keys that are made for one
listener. ZeroMQ delivers nothing from a peer that has not proved its key, so messages may be
pickles. Its own thread exchanges heartbeats, so a busy process is not taken for a frozen one.
"""

import hmac
import logging
import pickle
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import zmq
from zmq.auth.thread import ThreadAuthenticator
from zmq.utils.monitor import recv_monitor_message

SILENCE_SECONDS = 30.0
"""A connection is closed once its other end has been silent for this long."""
FRAME_BYTES = 1 << 16
"""Messages travel in frames of this size, which bounds the memory that encryption takes, and lets
heartbeats pass during a long message."""

Message = tuple[Any, list[bytearray]]
"""A small header, and any number of large attachments."""


@dataclass(frozen=True)
class Invitation:
    """All that a worker needs to call the driver. It is a secret."""

    endpoint: str
    silence_seconds: float
    driver_key: bytes = field(repr=False)
    worker_keys: tuple[bytes, bytes] = field(repr=False)
    """The public key and the secret key."""


@dataclass(frozen=True)
class _OnlyKey:
    """The authenticator's test of a caller's public key."""

    key: bytes = field(repr=False)

    def callback(self, domain: str, key: bytes) -> bool:
        return hmac.compare_digest(key, self.key)


class Listener:
    """The driver's end. It listens on the one address `bind`, which workers know as `host`."""

    def __init__(self, bind: str, host: str) -> None:
        address = socket.gethostbyname(bind)
        public, secret = zmq.curve_keypair()
        worker_keys = zmq.curve_keypair()
        self._context = zmq.Context()
        silent = logging.Logger("zmq.auth", logging.CRITICAL)  # It would log the callers' keys.
        self._authenticator = ThreadAuthenticator(self._context, log=silent)
        self._authenticator.start()
        self._authenticator.configure_curve_callback("*", _OnlyKey(worker_keys[0]))
        self._socket = _socket(self._context, zmq.ROUTER, SILENCE_SECONDS)
        self._socket.router_mandatory = True
        self._socket.backlog = 1024
        self._socket.curve_server = True
        self._socket.curve_secretkey = secret
        try:
            self._socket.bind(f"tcp://{address}:*")
        except zmq.ZMQError as error:
            self.close()
            raise OSError(error.errno, error.strerror) from error
        port = self._socket.last_endpoint.decode().rpartition(":")[2]
        self.invitation = Invitation(f"tcp://{host}:{port}", SILENCE_SECONDS, public, worker_keys)

    def send(self, peer: bytes, header: Any, attachments: Sequence[bytes] = ()) -> bool:
        """Queue a message, and say whether the peer is still connected."""
        try:
            self._socket.send(peer, zmq.SNDMORE | zmq.DONTWAIT)
        except zmq.ZMQError as error:
            if error.errno in (zmq.EHOSTUNREACH, zmq.EAGAIN):
                return False
            raise
        _send(self._socket, header, attachments)
        return True

    def receive(self, seconds: float) -> tuple[bytes, Message] | None:
        """The next message and its sender, if one comes in time."""
        if not self._socket.poll(int(seconds * 1000)):
            return None
        return self._socket.recv(), _receive(self._socket)

    def close(self) -> None:
        self._socket.close()
        self._authenticator.stop()
        self._context.term()


class Connection:
    """A worker's end, made by `call`. One thread may wait in `ends` while another talks."""

    def __init__(self, own: Any, events: Any) -> None:
        self._socket = own
        self._events = events

    def send(self, header: Any, attachments: Sequence[bytes] = ()) -> None:
        """Queue a message. It is dropped if the connection has ended."""
        try:
            _send(self._socket, header, attachments)
        except zmq.Again:
            return

    def receive(self, wake: socket.socket) -> Message | None:
        """The next message, or None once there is none and `wake` can be read."""
        ready = zmq.select([self._socket, wake], [], [])[0]
        return _receive(self._socket) if self._socket in ready else None

    def ends(self, wake: socket.socket) -> bool:
        """Wait until the connection ends, or else until `wake` can be read."""
        return self._events in zmq.select([self._events, wake], [], [])[0]


@contextmanager
def call(invitation: Invitation) -> Iterator[Connection | None]:
    """A connection to the driver, or None if it cannot be reached or refuses the keys."""
    failures = (
        zmq.EVENT_CLOSED
        | zmq.EVENT_DISCONNECTED
        | zmq.EVENT_HANDSHAKE_FAILED_AUTH
        | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    )
    with (
        zmq.Context() as context,
        _socket(context, zmq.DEALER, invitation.silence_seconds) as own,
        own.get_monitor_socket(failures | zmq.EVENT_HANDSHAKE_SUCCEEDED) as events,
    ):
        own.reconnect_ivl = -1
        own.curve_serverkey = invitation.driver_key
        own.curve_publickey, own.curve_secretkey = invitation.worker_keys
        own.connect(invitation.endpoint)
        try:
            is_connected = (
                events.poll(int(invitation.silence_seconds * 1000))
                and recv_monitor_message(events)["event"] == zmq.EVENT_HANDSHAKE_SUCCEEDED
            )
            yield Connection(own, events) if is_connected else None
        finally:
            own.disable_monitor()  # ZeroMQ's thread would block on an event that nobody reads.


def _socket(context: Any, kind: int, silence_seconds: float) -> Any:
    made = context.socket(kind)
    made.linger = 0
    made.hwm = 0  # A full queue would stop the heartbeats. The schedule bounds what is queued.
    made.maxmsgsize = 2 * FRAME_BYTES
    made.heartbeat_ivl = int(silence_seconds * 1000 / 10)
    made.heartbeat_timeout = int(silence_seconds * 1000)
    return made


def _send(to: Any, header: Any, attachments: Sequence[bytes]) -> None:
    """Each part is sent as its frames, and then an empty one."""
    frames: list[Any] = []
    for content in (pickle.dumps(header), *attachments):
        part = memoryview(content)
        frames += [part[at : at + FRAME_BYTES] for at in range(0, len(part), FRAME_BYTES)]
        frames.append(b"")
    to.send_multipart(frames, zmq.DONTWAIT, copy=False)


def _receive(source: Any) -> Message:
    parts = [bytearray()]
    while True:
        if frame := source.recv():
            parts[-1] += frame
        elif source.getsockopt(zmq.RCVMORE):
            parts.append(bytearray())
        else:
            return pickle.loads(parts[0]), parts[1:]
