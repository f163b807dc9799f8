"""python -m rlnb.cluster.dask.node: a node's Dask worker. It ends when it is told to."""

import asyncio
import logging
import os
import pickle
import tempfile
from contextlib import suppress
from typing import Any

from rlnb._util import messages
from rlnb._util.child import in_thread
from rlnb.cluster.dask.client import dask
from rlnb.cluster.standby import Standby


def without_http(server: Any) -> Any:
    """Dask's servers give their logs to anyone over plain HTTP, even with TLS and no dashboard."""
    return type(server.__name__, (server,), {"start_http_server": lambda *_, **__: None})


async def _serve(channel: messages.Pipes, scratch: str) -> None:
    address, security, name, slots, watch = pickle.loads(channel.recv_bytes())
    standby = in_thread(Standby(*watch).run) if watch else None
    await without_http(dask.Worker)(
        address,
        security=security,
        host=dask.comm.get_local_address_for(address),  # not on every interface
        name=name,
        nthreads=slots,
        memory_limit=0,  # that is for the batch scheduler to watch
        local_directory=scratch,
        death_timeout=60,
    )
    with suppress(EOFError):
        await asyncio.to_thread(channel.recv_bytes)
        return
    if standby:  # The input has closed without a word, so the trainer's node may be lost.
        await asyncio.wrap_future(standby)


def main() -> None:
    logging.getLogger("distributed").setLevel(logging.WARNING)
    scratch = tempfile.TemporaryDirectory(prefix="rlnb-", ignore_cleanup_errors=True)
    try:
        asyncio.new_event_loop().run_until_complete(_serve(messages.to_parent(), scratch.name))
    finally:
        scratch.cleanup()
    os._exit(0)  # an orderly close prints tracebacks about the scheduler that has gone


if __name__ == "__main__":
    main()
