"""What plain TCP carries over loopback, both ways at once, from and into buffers in the cache."""

import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor

CHUNK = 1 << 20


def _send(end: socket.socket, chunk: bytes, count: int) -> None:
    for _ in range(count):
        end.sendall(chunk)


def _receive(end: socket.socket, chunk: bytes, count: int) -> None:
    buffer = bytearray(CHUNK)
    for _ in range(count):
        if end.recv_into(buffer, CHUNK, socket.MSG_WAITALL) != CHUNK:
            raise RuntimeError("a loopback connection closed early")
    if buffer != chunk:
        raise RuntimeError("loopback delivered other bytes than were sent")


def rate(connections: int, total: int) -> float:
    """GB/s in all, with a thread for each end of each direction."""
    chunk, count = os.urandom(CHUNK), total // CHUNK // connections // 2
    ends = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for _ in range(connections):
            ends += [socket.create_connection(listener.getsockname()), listener.accept()[0]]
    with ThreadPoolExecutor(2 * len(ends)) as pool:
        began = time.perf_counter()
        jobs = [pool.submit(job, end, chunk, count) for end in ends for job in (_send, _receive)]
        for job in jobs:
            job.result()
        seconds = time.perf_counter() - began
    for end in ends:
        end.close()
    return len(ends) * count * CHUNK / seconds / 1e9
