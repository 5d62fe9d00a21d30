"""`turnout serve --ray`: deploys the application, passes on each new policy, and removes it."""

import logging
import queue
import signal
import socket
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from ....router.wire import Json
from ...core.config import OWN_RAY, ServerConfig
from ...core.policy_source import policy_path
from ...errors import SetupError
from ...models.names import Model
from ...settings import Settings
from ...system.logs import log
from ..http.listener import cannot_listen
from .connection import check_room, connected, plain_errors
from .policies import user_config
from .resources import portable, resources

APPLICATION = "turnout"
DRAIN_POLL_S = 0.2
SPREAD = {"runtime_env": {"env_vars": {"RAY_SERVE_PROXY_PREFER_LOCAL_NODE_ROUTING": "0"}}}
"""Without this a proxy uses only its own node's replicas, however busy they are."""


def serve_on_ray(address: str, config: ServerConfig, model: Model) -> None:
    """Serves until SIGTERM or SIGINT."""
    hangups: queue.SimpleQueue[int] = queue.SimpleQueue()
    signal.signal(signal.SIGHUP, lambda number, _: hangups.put(number))
    config = replace(config, settings=portable(config.settings)).with_absolute_paths()
    settings, host, port = config.settings, config.host, config.port
    policy, each = user_config(settings.route_policy, model), resources(settings)
    policy_file = policy_path(settings.route_policy, model).absolute()
    if address == OWN_RAY or not port:
        port = _free_port(host, port)

    with suppress(KeyboardInterrupt), connected(address, relay_logs=True):
        from ray import serve
        from ray.serve.context import _get_global_client

        from .application import QUIET, bind

        def deploy(policy: Json, version: str = uuid.uuid4().hex) -> None:
            with plain_errors():
                try:
                    serve.run(bind(config, policy, policy_file, version), name=APPLICATION)
                except RuntimeError as error:  # it says only that replicas failed, and not why
                    deployed = serve.status().applications.get(APPLICATION)
                    causes = [x.message for x in deployed.deployments.values()] if deployed else []
                    raise RuntimeError("\n".join([str(error), *causes])) from None

        logging.getLogger("ray.serve").setLevel(logging.WARNING)
        check_room(address, config.replicas or 1, each)
        with plain_errors():
            serve.start(
                "EveryNode",
                {"host": host, "port": port},
                logging_config=QUIET,
                controller_options=None if address == OWN_RAY else SPREAD,
            )
        try:
            deploy(policy)
            # A Serve that was already running has kept its own address.
            log.info("listening on %s", _get_global_client().root_url)
            while hangups.get():
                _reload(settings, model, deploy)
        finally:
            serve.delete(APPLICATION, _blocking=False)  # it would wait 60 s at most
            while APPLICATION in serve.status().applications:
                time.sleep(DRAIN_POLL_S)


def _reload(settings: Settings, model: Model, deploy: Callable[[Json], None]) -> None:
    try:
        deploy(user_config(settings.route_policy, model) | {"revision": uuid.uuid4().hex})
    except SetupError as error:
        log.warning("%s; the old policy stays", error)
    else:
        log.info("every replica has the new policy")


def _free_port(host: str, port: int) -> int:
    """Ray cannot pick a port, and takes a minute to report that one is taken."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        with socket.create_server(address, family=family) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise cannot_listen(host, port, error) from None
