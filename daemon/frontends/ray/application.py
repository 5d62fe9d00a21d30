"""The Serve application, for `serve run`, a RayService and `turnout serve --ray`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ray import serve

from ....router.policy.syntax import suggest
from ....router.wire import Json
from ...core.config import ServerConfig
from ...errors import SetupError
from ...models.names import resolve
from ...settings import Settings, options_of, read_options
from .policies import user_config
from .replica import Turnout
from .resources import portable, resources

MAX_REQUESTS = 4096
"""In one replica, and waiting in one proxy. Ray's default would allow five open streams."""
QUIET = {"log_level": "WARNING", "enable_access_log": False}


def ray_app(options: Mapping[str, Any]) -> serve.Application:
    """`options` are those of `turnout serve`, such as `{"model": "laya", "replicas": 4}`."""
    settings = portable(Settings.load(**_by_field(Settings, options)))
    # The address is the cluster's to choose, whatever TURNOUT_HOST and TURNOUT_PORT say.
    given = _by_field(ServerConfig, options) | {"host": "127.0.0.1", "port": 0}
    config = ServerConfig(settings, **read_options(ServerConfig, given)).with_absolute_paths()
    return bind(config, user_config(settings.route_policy, resolve(settings.model)))


def bind(
    config: ServerConfig, policy: Json, policy_file: Path | None = None, version: str | None = None
) -> serve.Application:
    """Under one `version`, running it again reconfigures the replicas instead of replacing them."""
    deployment = serve.deployment(
        Turnout,
        user_config=policy,
        graceful_shutdown_timeout_s=config.drain_s,
        ray_actor_options=resources(config.settings),
        max_ongoing_requests=MAX_REQUESTS,
        max_queued_requests=MAX_REQUESTS,
        max_constructor_retry_count=3,
        logging_config=QUIET,
        **({"num_replicas": config.replicas} if config.replicas else {}),
    )
    return deployment.options(version=version, _internal=True).bind(config, policy_file)


def _by_field(cls: type, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the options that belong to `cls`. They are named as flags are, less the dashes."""
    fields = {
        flag[2:].replace("-", "_"): (owner, name)
        for owner in (Settings, ServerConfig)
        for name, each in options_of(owner).items()
        for flag in each.flags
        if name not in ("host", "port", "ray")
    }
    found = {}
    for given, value in options.items():
        if (key := given.replace("-", "_")) not in fields:
            raise SetupError(f"unknown option {given}; {suggest(key, fields)}")
        if fields[key][0] is cls:
            found[fields[key][1]] = value
    return found
