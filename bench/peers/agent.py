"""An agent written from docs/protocol.md, for simulating hosts and for testing the controller."""

import hashlib
import hmac
import json
import os
import socket
import struct
from typing import Any

VERSION = 3
ERROR, CHALLENGE, PROOF, WELCOME, HEARTBEAT = range(1, 6)
ACKNOWLEDGE, REPORT, JOIN, RANK_LIST, CREATE, TABLES, DELETE, STATUS = range(16, 24)
PLAIN = 0  # The protection of a connection over loopback.
HEADER = struct.Struct("<IHH")


class RefusedError(Exception):
    pass


def frame(opcode: int, body: object = b"", version: int = VERSION) -> bytes:
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return HEADER.pack(len(data), version, opcode) + data


def sign(key: bytes, data: bytes) -> bytes:
    return hmac.digest(key, data, hashlib.sha256)


class Agent:
    def __init__(self, address: str) -> None:
        host, port = address.rsplit(":", 1)
        self.socket = socket.create_connection((host, int(port)), timeout=60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self.socket.makefile("rb")

    def close(self) -> None:
        self.input.close()
        self.socket.close()

    def send(self, opcode: int, body: object = b"", version: int = VERSION) -> None:
        self.socket.sendall(frame(opcode, body, version))

    def receive(self, wanted: int) -> bytes:
        """Skips frames of other kinds."""
        while True:
            size, _, opcode = HEADER.unpack(self.input.read(HEADER.size))
            body = self.input.read(size)
            if opcode == ERROR:
                raise RefusedError(body[4:].decode())
            if opcode == wanted:
                return body

    def receive_json(self, wanted: int) -> Any:  # noqa: ANN401
        return json.loads(self.receive(wanted))

    def shake_hands(self, token: str, secret: str = "", hello: tuple[int, ...] = (0,) * 3) -> None:
        """With a job's secret, it calls one of its ranks and not the controller."""
        key = sign(bytes(32), token.encode())
        key = sign(key, secret.encode()) if secret else key
        claim = os.urandom(32) + struct.pack("<3I56xI", *hello, PLAIN)
        text = self.receive(CHALLENGE) + claim
        self.send(PROOF, claim + sign(key, b"C\0\0\0" + text))
        if self.receive(WELCOME) != struct.pack("<I", PLAIN) + sign(key, b"L\0\0\0" + text):
            raise RefusedError("the listener does not have the token")

    def join(
        self, job: str, rank: int, size: int, host: str, graph: object, gpus: list[str]
    ) -> None:
        peer_info = {
            "host": host,
            "endpoints": [{"gpu": i, "uuid": uuid} for i, uuid in enumerate(gpus)],
        }
        self.send(REPORT, {"host": host, "graph": graph})
        self.send(JOIN, {"job": job, "rank": rank, "size": size, "peer_info": peer_info})
