"""Whole messages over a socket pair. Unlike a queue, it shows when the other end has died."""

from __future__ import annotations

import pickle
import socket


def packed(message: object) -> bytes:
    return pickle.dumps(message, pickle.HIGHEST_PROTOCOL)


def send(channel: socket.socket, data: bytes) -> None:
    channel.sendall(len(data).to_bytes(8, "little"))
    channel.sendall(data)


def receive(channel: socket.socket) -> bytearray:
    return _exactly(channel, int.from_bytes(_exactly(channel, 8), "little"))


def _exactly(channel: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        if (count := channel.recv_into(rest)) == 0:
            raise ConnectionResetError("the other process has closed the channel")
        rest = rest[count:]
    return data
