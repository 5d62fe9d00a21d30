"""The Serve application, for `serve run`, a RayService and `turnout serve --ray`."""

import argparse
from collections.abc import Mapping
from typing import Any

from ray import serve

from ....router.wire import Json
from ...cli.options import Parser, settings_from
from ...cli.serve import configure_server
from ...models.names import resolve
from ...settings import Settings
from .policies import user_config
from .replica import Turnout
from .resources import portable, resources

MOST_REQUESTS = 4096
"""In one replica, and waiting in one proxy. Ray's default of 5 would be five open streams."""
QUIET = {"log_level": "WARNING", "enable_access_log": False}


def ray_app(options: Mapping[str, Any]) -> serve.Application:
    """`options` are those of `turnout serve`, such as `{"model": "laya", "replicas": 4}`."""
    parser = Parser("turnout serve", "")
    configure_server(parser)
    parser.set_defaults(host=None, port=None)  # they are the cluster's to choose
    args = parser.parse([word for pair in options.items() for word in _words(parser, *pair)])
    settings = portable(settings_from(args))
    return bind(args, settings, user_config(settings.route_policy, resolve(settings.model)))


def bind(
    args: argparse.Namespace, settings: Settings, config: Json, version: str | None = None
) -> serve.Application:
    """Under one `version`, running it again reconfigures the replicas instead of replacing them."""
    deployment = serve.deployment(
        Turnout,
        user_config=config,
        ray_actor_options=resources(settings),
        max_ongoing_requests=MOST_REQUESTS,
        max_queued_requests=MOST_REQUESTS,
        max_constructor_retry_count=3,
        logging_config=QUIET,
        **({"num_replicas": args.replicas} if args.replicas else {}),
    )
    return deployment.options(version=version, _internal=True).bind(args, settings)


def _words(parser: Parser, name: str, value: Any) -> list[str]:
    """`serve run` gives every value as text, and YAML gives lists and booleans too."""
    flag = f"--{name.replace('_', '-')}"
    if parser.is_switch(flag) and (word := str(value).lower()) in ("true", "false", "1", "0"):
        return [flag] * (word in ("true", "1"))
    values = value if isinstance(value, list | tuple) else [value]
    if name in ("scorers", "devices") and values is value:
        values = [",".join(values)]
    return [f"{flag}={each}" for each in values if each is not None]
