"""Turnout decides where each LLM conversation runs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .daemon.errors import SetupError
    from .daemon.frontends.python.client import AsyncRouter, Router
    from .router.wire import RequestError
    from .router.wire.replies import DecideReply, RouteReply, StatusReply

__version__ = "0.3.0"
__all__ = [
    "AsyncRouter",
    "DecideReply",
    "RequestError",
    "RouteReply",
    "Router",
    "SetupError",
    "StatusReply",
]

_HOMES = {
    "AsyncRouter": ".daemon.frontends.python.client",
    "Router": ".daemon.frontends.python.client",
    **dict.fromkeys(("DecideReply", "RouteReply", "StatusReply"), ".router.wire.replies"),
    "ray_app": ".daemon.frontends.ray.application",  # not in __all__: it needs the `ray` extra
    "RequestError": ".router.wire",
    "SetupError": ".daemon.errors",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that a scorer process does not load the supervisor."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
