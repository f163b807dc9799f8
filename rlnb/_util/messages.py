"""The one format in which rlnb's processes talk: a request names a method, and gets a `Reply`.

A channel is anything with `send_bytes` and `recv_bytes`, as multiprocessing's connections have.
The ssh agent takes this file along to the login node, so it must run on Python 3.6.
"""

import os
import pickle
from contextlib import suppress
from typing import IO, Any, Callable, NamedTuple  # noqa: UP035


class Reply(NamedTuple):
    value: Any
    error: Any  # why there is no value, or None
    notes: Any  # what else has happened since the last reply


def request(method: str, *arguments: Any) -> bytes:
    return pickle.dumps((method, arguments), 4)  # the newest protocol that Python 3.6 reads


def dispatch(server: Any, message: bytes) -> Any:
    """Carry out a request."""
    method, arguments = pickle.loads(message)
    return getattr(server, method)(*arguments)


def pickled(reply: Reply) -> bytes:
    return pickle.dumps(reply, pickle.HIGHEST_PROTOCOL)


def serve(
    channel: Any, answer: Callable[[bytes], Reply], encode: Callable[[Reply], bytes] = pickled
) -> None:
    """Answer requests until the other end closes the channel or dies."""
    with suppress(EOFError, OSError):
        while True:
            channel.send_bytes(encode(answer(channel.recv_bytes())))


class Pipes:
    """A channel over two streams. Each message follows a line that gives its length."""

    def __init__(self, reader: IO[bytes], writer: IO[bytes]) -> None:
        self.reader, self.writer = reader, writer

    def send_bytes(self, data: bytes) -> None:
        self.writer.write(b"%d\n" % len(data))
        self.writer.write(data)
        self.writer.flush()

    def recv_bytes(self) -> bytes:
        size = self.reader.readline()
        if size.endswith(b"\n") and size[:-1].isdigit():
            data = self.reader.read(int(size))
            if len(data) == int(size):
                return data
        raise EOFError


def to_parent() -> Pipes:
    """In a child, the channel over its standard input and output.

    From then on the child reads nothing and prints to its standard error, so that the code which
    it runs cannot disturb the messages.
    """
    channel = Pipes(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return channel
