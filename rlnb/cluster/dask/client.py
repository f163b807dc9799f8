"""A Dask cluster as a client sees it: its free slots, its files and its versions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rlnb._util.wording import missing_extra
from rlnb.cluster.bundle import versions
from rlnb.cluster.bundle.packing import Packing
from rlnb.cluster.bundle.paths import check_paths
from rlnb.config.cluster import Dask
from rlnb.config.run import RunConfig
from rlnb.store.failure import Failure

try:
    import distributed
except ImportError:
    raise missing_extra("Training on Dask", ["distributed", "cryptography"], "cluster") from None

dask: Any = distributed  # much of it has no annotations
_CONNECT_SECONDS = 10


def security_for(address: str) -> Any:
    """That of the client which was passed for this address, or else Dask's configured one."""
    security = getattr(Dask(address).client, "security", None) or dask.Security()
    if address.startswith("tls:") and not security.tls_client_cert:
        raise ValueError(
            f"The cluster at {address} needs TLS keys, and a run stores none. "
            "Pass a Client that has them as cluster=."
        )
    return security


@contextmanager
def connected(address: str, security: Any = None) -> Iterator[Any]:
    """A client of our own, so that closing it drops our tasks and nobody else's."""
    security = security or security_for(address)
    try:
        client = dask.Client(
            address, security=security, timeout=_CONNECT_SECONDS, set_as_default=False, name="rlnb"
        )
    except OSError as error:
        raise ConnectionError(
            f"No Dask scheduler answers at {address} ({error}). Pass one that is running as "
            "cluster=, or cluster=None for this machine."
        ) from None
    try:
        yield client
    finally:
        client.close()


def free_slots(client: Any) -> dict[str, int]:
    """Each Dask worker's threads that have no task."""
    busy = client.processing()
    return {
        address: max(0, threads - len(busy.get(address, ())))
        for address, threads in client.nthreads().items()
    }


@contextmanager
def slots_locked(client: Any, while_waiting: Callable[[], None]) -> Iterator[None]:
    """Runs that start side by side must not count the same free slots."""
    lock = dask.Lock("rlnb-slots", scheduler_rpc=client.scheduler, loop=client.loop)
    while not lock.acquire(timeout=1):
        while_waiting()
    try:
        yield
    finally:
        lock.release()


def hosts(client: Any, config: RunConfig) -> list[str]:
    """The Dask workers that could hold a whole run."""

    def has_torch() -> bool:  # Defined in here, it travels by value.
        return bool(__import__("importlib.util").util.find_spec("torch"))

    if config.detach or config.device != "cpu":  # Both speak of this machine.
        return []
    large = [address for address, n in client.nthreads().items() if n >= config.cores]
    return [a for a, has in client.run(has_torch, workers=large).items() if has] if large else []


def shortage(client: Any, workers: int) -> str:
    """Why that many workers do not fit, if they do not."""
    free, total = sum(free_slots(client).values()), sum(client.nthreads().values())
    if free >= workers:
        return ""
    return (
        f"workers={workers} needs as many free slots (threads of Dask workers), but the cluster "
        f"has {free} free of {total}."
    )


def check_cluster(cluster: Dask, config: RunConfig, packing: Packing) -> bool:
    """Raise if the run's workers do not fit, or a path of the run's will not work there.

    Returns whether the run goes there whole. It then waits for its slots.
    """
    with connected(cluster.address) as client:
        whole = cluster.whole and bool(hosts(client, config))
        if not whole and (too_few := shortage(client, config.workers)):
            raise ValueError(f"{too_few} Use fewer workers, or add Dask workers.")

        def exists(path: str) -> Any:
            # This travels by value. os.path.exists would travel as this system's, such as ntpath's.
            return __import__("os").path.exists(path)

        def missing(paths: list[str]) -> list[str]:
            return [path for path in paths if not all(client.run(exists, path).values())]

        systems = (report["host"] for report in client.get_versions()["workers"].values())
        windows = all(host["OS"] == "Windows" for host in systems)
        check_paths(config.env_kwargs, packing, missing, windows)
        return whole


def mismatch(client: Any, expected: versions.Versions, nodes: dict[str, str]) -> Failure | None:
    """Ask before sending a task: one that does not load there would end the Dask worker."""

    # Defined in here, it travels by value, and needs nothing of ours but the same Python.
    async def imported(names: tuple[str, ...]) -> dict[str, str]:
        import asyncio
        import contextlib
        import importlib

        found = {}
        for name in names:
            with contextlib.suppress(Exception):
                found[name] = (await asyncio.to_thread(importlib.import_module, name)).__version__
        return found

    reports, needed = client.get_versions()["workers"], (*versions.CORE, "joblib")
    for address in sorted(nodes.keys() & reports.keys()):
        python = {"Python": ".".join(reports[address]["host"]["python"].split(".")[:3])}
        if failure := versions.mismatch(expected, python, nodes[address]):
            return failure
    for address, found in client.run(imported, needed, workers=list(nodes)).items():
        if failure := versions.mismatch(expected, found, nodes[address], needed):
            return failure
    return None
