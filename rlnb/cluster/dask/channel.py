"""Dask comms between the trainer and its tasks, opened by a ticket.

A comm unpickles what it reads, and Dask's own handshake reads. So each side first shows its half
of the ticket as plain bytes, and that takes the handshake's place.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

import distributed.comm

comms: Any = distributed.comm  # much of it has no annotations
Handler = Callable[[Any], Awaitable[None]]  # takes a comm

_HALF = 32
_SHOW_SECONDS = 30.0


def _secret() -> Any:
    return field(default_factory=lambda: secrets.token_bytes(_HALF), repr=False)


@dataclass(frozen=True)
class Ticket:
    """Good for one connection, so a task that Dask runs a second time is turned away."""

    address: str
    question: bytes = _secret()
    answer: bytes = _secret()


class Gate:
    """The trainer's listener at one of its addresses. Its coroutines run on one event loop."""

    def __init__(self) -> None:
        self._expected: dict[Ticket, Handler] = {}

    async def open(self, address: str, listen_args: dict[str, Any]) -> None:
        self._listener = comms.listen(address, self._admit, **listen_args)
        self._listener.on_connection = _no_handshake
        await self._listener.start()

    async def close(self) -> None:
        self._listener.stop()

    def expect(self, handler: Handler) -> Ticket:
        ticket = Ticket(self._listener.contact_address)
        self._expected[ticket] = handler
        return ticket

    async def _admit(self, comm: Any) -> None:
        try:
            shown = await asyncio.wait_for(comm.stream.read_bytes(_HALF), _SHOW_SECONDS)
            for ticket in list(self._expected):
                if secrets.compare_digest(shown, ticket.question):
                    handler = self._expected.pop(ticket)
                    await comm.stream.write(ticket.answer)
                    await handler(comm)
        except OSError:
            pass
        finally:
            comm.abort()


async def enter(ticket: Ticket, connection_args: dict[str, Any]) -> Any:
    """The task's comm to the trainer. Raises OSError."""
    scheme, place = comms.parse_address(ticket.address)
    connector = comms.registry.get_backend(scheme).get_connector()
    async with asyncio.timeout(_SHOW_SECONDS):
        comm = await connector.connect(place, **connection_args)
        try:
            await comm.stream.write(ticket.question)
            if not secrets.compare_digest(await comm.stream.read_bytes(_HALF), ticket.answer):
                raise ConnectionError("what answers there is not the trainer")
        except BaseException:
            comm.abort()
            raise
    return comm


async def _no_handshake(comm: Any) -> None:
    pass
