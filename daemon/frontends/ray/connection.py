"""Joins a Ray cluster, or starts one that only this machine can reach."""

import logging
import os
import signal
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from urllib.parse import urlsplit

from ...core.config import OWN_RAY
from ...errors import SetupError
from ...system.logs import log

CONNECT_S = 10
NO_EXTRA = '--ray needs the "ray" extra: in the checkout, pip install ".[ray]"'
LOOPBACK_ONLY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # On Linux too. Without it Ray swaps 127.0.0.1 for the machine's address, and listens on all.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


@contextmanager
def connected(address: str, *, relay_logs: bool) -> Iterator[None]:
    """Ray reads its variables when it is imported, so import it only inside this block."""
    if address == OWN_RAY:
        os.environ.update(LOOPBACK_ONLY)
    elif address != "auto":
        _check_reachable(address)
    if not find_spec("ray"):
        raise SetupError(NO_EXTRA)
    import ray._private.node

    if address == OWN_RAY:
        # With the dashboard off, this process only gathers usage statistics. It asks the clouds'
        # metadata addresses before it sees that those are off too, and no option stops it.
        ray._private.node.Node.start_api_server = lambda *_, **__: None
    with plain_errors():
        ray.init(
            address, include_dashboard=False, log_to_driver=relay_logs, logging_level=logging.ERROR
        )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except ModuleNotFoundError as error:  # Ray may have been installed without Serve or Data
        raise SetupError(f"{error.name} is missing. {NO_EXTRA}") from None
    finally:
        ray.shutdown()


def check_room(address: str, replicas: int, each: Mapping[str, int]) -> None:
    """Ray waits silently for resources. A cluster may grow, but a Ray of our own cannot."""
    import ray

    for option, resource in (("num_cpus", "CPU"), ("num_gpus", "GPU")):
        wanted, there = replicas * each[option], ray.cluster_resources().get(resource, 0)
        if wanted > there:
            lack = (
                f"--replicas {replicas} needs {wanted} of Ray's {resource}s, and it has {there:g}"
            )
            if address == OWN_RAY:
                raise SetupError(f"{lack}. Lower --replicas or --threads, or change --scorers.")
            log.warning("%s; waiting for more nodes", lack)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Ray reports another process's error as a traceback in text. This keeps only the message."""
    try:
        yield
    except Exception as error:
        _, ours, message = str(error).rpartition(f"{SetupError.__name__}: ")
        raise SetupError(message.strip() if ours else f"Ray failed: {message}") from None


def _check_reachable(address: str) -> None:
    """Ray would try a wrong address for many minutes."""
    try:
        head = urlsplit(f"//{address}")
        if not head.port:
            raise ValueError
        socket.create_connection((head.hostname, head.port), CONNECT_S).close()
    except ValueError:
        raise SetupError(f"--ray: expected auto or the head's HOST:PORT, not {address!r}") from None
    except OSError as error:
        raise SetupError(f"--ray: cannot reach {address}: {error.strerror or error}") from None
