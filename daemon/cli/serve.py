"""`turnout serve`."""

import argparse
import asyncio

from ..core.config import ServerConfig, is_loopback
from ..core.state_path import open_mask_key, open_state
from ..errors import SetupError
from ..models.names import Model, resolve
from ..settings import Settings, read_options
from ..system.logs import log
from .lifetime import run_service
from .options import Parser, given_options, require_http, settings_from


def configure(parser: Parser) -> None:
    parser.add_options(ServerConfig, "the server's options")
    parser.add_settings()


def run(args: argparse.Namespace) -> int:
    config = config_from(args, settings_from(args))
    return serve(config, resolve(config.settings.model))


def config_from(args: argparse.Namespace, settings: Settings) -> ServerConfig:
    options = read_options(ServerConfig, given_options(args, ServerConfig))
    for name, needed in (("replicas", "ray"), ("record_share", "record")):
        if name in options and needed not in options:
            raise SetupError(f"--{name.replace('_', '-')} needs --{needed}")
    return ServerConfig(settings, getattr(args, "variant", None), **options)


def serve(config: ServerConfig, model: Model) -> int:
    require_http()
    if not (config.api_key or config.no_auth or is_loopback(config.host)):
        raise SetupError(
            f"other machines could reach {config.host!r}, so an API key is required. "
            "Set TURNOUT_API_KEY, or pass --no-auth if something else guards the port."
        )
    if config.ray:
        from ..frontends.ray.driver import serve_on_ray

        serve_on_ray(config.ray, config, model)
        return 0
    from ..frontends.http.server import Server, create_service

    service, mask_key = create_service(config, model), open_mask_key()

    async def work(hurry: asyncio.Event) -> None:
        log.info("%s", service.summary())
        async with open_state(config, service) as store:
            await Server(service, config, store, mask_key).run(hurry)

    run_service(service, work)
    return 0
