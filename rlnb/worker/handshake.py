"""Opening a worker's channel. Each end proves that it has the key, and does not wait for ever."""

from contextlib import ExitStack, suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Listener, answer_challenge, deliver_challenge
from typing import Any

_SECONDS = 20.0


class _Impatient:
    """A connection whose reads time out. multiprocessing's own handshake would block for good."""

    def __init__(self, channel: Any, seconds: float) -> None:
        self._channel, self._seconds = channel, seconds
        self.send_bytes = channel.send_bytes

    def recv_bytes(self, most: int) -> Any:
        if not self._channel.poll(self._seconds):
            raise TimeoutError("the other end of the channel is silent")
        return self._channel.recv_bytes(most)


def accept(address: str, key: bytes, seconds: float = _SECONDS) -> Any:
    """The first connection that has the key. Others are dropped."""
    with Listener(address) as listener:
        while True:
            channel = listener.accept()
            with suppress(AuthenticationError, EOFError, OSError):
                return _proven(channel, key, seconds, deliver_challenge, answer_challenge)


def connect(address: str, key: bytes, seconds: float = _SECONDS) -> Any | None:
    """None if nobody listens or answers yet, or if we were so slow that the worker hung up."""
    with suppress(FileNotFoundError, ConnectionError, EOFError, TimeoutError):
        return _proven(Client(address), key, seconds, answer_challenge, deliver_challenge)
    return None


def _proven(channel: Any, key: bytes, seconds: float, *steps: Any) -> Any:
    with ExitStack() as on_failure:
        on_failure.enter_context(channel)
        for step in steps:
            step(_Impatient(channel, seconds), key)
        on_failure.pop_all()
    return channel
