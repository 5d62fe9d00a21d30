"""The configuration of `turnout serve`, whether it runs in this process or in replicas on Ray."""

import ipaddress
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..errors import SetupError
from ..settings import Settings, number, option, switch

OWN_RAY = "local"
"""The address that tells Ray to start a new cluster on this machine."""


def _api_key(value: Any) -> str | None:
    keys = value if isinstance(value, list | tuple) else [value]
    if len(keys) > 1:
        raise SetupError('--api-key was given twice. Name further keys in the policy\'s "keys".')
    return "".join(map(str, keys)).strip() or None


def _origins(value: Any) -> tuple[str, ...]:
    origins = tuple(value.split(",") if isinstance(value, str) else value)
    if not all(re.fullmatch(r"\*|null|[\w+.-]+://[^\s/?#]+/?", origin) for origin in origins):
        raise ValueError("one like http://localhost:3000")
    return origins


@dataclass(frozen=True, repr=False)  # a repr would show the key
class ServerConfig:
    settings: Settings
    variant: str | None = None
    """Which Laya checkpoint to load, for `decide --server`."""
    host: str = option(str, "HOST", "default: 127.0.0.1", "127.0.0.1")
    port: int = option(number(int, 0, 65_535), "PORT", "default: 8080; 0 picks one", 8080)
    api_key: str | None = option(
        _api_key,
        "KEY",
        "better set as TURNOUT_API_KEY",
        variables=("TURNOUT_API_KEY", "LAYA_API_KEY"),
        repeats=True,
    )
    no_auth: bool = option(switch, None, "listen beyond loopback with no key", False, variables=())
    allow_origins: Sequence[str] = option(
        _origins,
        "ORIGIN",
        "let a web page in, such as http://localhost:3000; may be repeated",
        (),
        flags=["--allow-origin"],
        repeats=True,
    )
    max_pending: int = option(
        number(int, 1, 4096), "N", "decisions that may wait before a 503 (default: 256)", 256
    )
    upload_timeout_s: float = option(
        number(float, 0.1, 3600),
        "SECONDS",
        "for a stalled upload (default: 10)",
        10.0,
        flags=["--upload-timeout"],
    )
    drain_s: float = option(
        number(float, 0, 86_400), "N", "seconds that SIGTERM waits for replies (default: 30)", 30.0
    )
    log_requests: str | None = option(
        os.fspath, "FILE", "append a line for each proxied request, for `turnout report`"
    )
    state_file: str | None = option(
        os.fspath, "FILE", "what must outlive a restart (default: under XDG_STATE_HOME)"
    )
    record: str | None = option(
        os.fspath, "FILE", "append whole requests, for `turnout measure --outcomes`", variables=()
    )
    record_share: float = option(
        number(float, 0, 1), "P", "the share of requests to record (default: 1)", 1.0, variables=()
    )
    ray: str | None = option(
        lambda address: address or OWN_RAY,
        "[ADDRESS]",
        "run on a Ray cluster; with no address, on a Ray of its own",
        variables=(),
    )
    replicas: int | None = option(
        number(int, 1, 100_000), "N", "how many to run on Ray", variables=()
    )

    def with_absolute_paths(self) -> "ServerConfig":
        """The same configuration, for a process that has another working folder."""
        return replace(
            self,
            log_requests=self.log_requests and os.path.abspath(self.log_requests),
            state_file=self.state_file and os.path.abspath(os.path.expanduser(self.state_file)),
            record=self.record and os.path.abspath(self.record),
        )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
