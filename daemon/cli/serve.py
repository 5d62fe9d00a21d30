"""`turnout serve`."""

import argparse
import ipaddress
import os
import re
import resource
from contextlib import suppress
from typing import TYPE_CHECKING

from ..core.service import Service
from ..errors import SetupError
from ..models.names import Model, resolve
from ..settings import Settings
from ..system.logs import LogFile, log
from .daemon import describe
from .lifetime import run_service
from .options import Parser, ranged, require_http, settings_from

if TYPE_CHECKING:
    from ..frontends.http.server import Options


def configure(parser: Parser) -> None:
    env = os.environ.get
    parser.add_argument(
        "--host", default=env("TURNOUT_HOST") or "127.0.0.1", help="default: 127.0.0.1"
    )
    parser.add_argument(
        "--port",
        type=ranged(int, 0, 65_535),
        default=env("TURNOUT_PORT") or 8080,
        help="default: 8080; 0 picks one",
    )
    parser.add_argument(
        "--ray",
        nargs="?",
        const="local",
        type=lambda address: address or "local",
        metavar="ADDRESS",
        help="run on a Ray cluster; with no address, on a Ray of its own",
    )
    configure_server(parser)


def configure_server(parser: Parser) -> None:
    """The options that hold wherever it listens."""
    env = os.environ.get
    parser.add_argument(
        "--replicas", type=ranged(int, 1, 100_000), metavar="N", help="how many to run on Ray"
    )
    parser.add_argument(
        "--api-key",
        metavar="KEY",
        default=env("TURNOUT_API_KEY") or env("LAYA_API_KEY"),
        help="better set as TURNOUT_API_KEY",
    )
    parser.add_argument("--no-auth", action="store_true", help="listen beyond loopback with no key")
    parser.add_argument(
        "--max-pending",
        type=ranged(int, 1, 4096),
        default=256,
        metavar="N",
        help="decisions that may wait before a 503 (default: 256)",
    )
    parser.add_argument(
        "--upload-timeout",
        type=ranged(float, 0.1, 3600),
        default=10,
        metavar="SECONDS",
        help="for a stalled upload (default: 10)",
    )
    parser.add_argument(
        "--allow-origin",
        action="append",
        type=_origin,
        metavar="ORIGIN",
        help="let a web page in, such as http://localhost:3000; may be repeated",
    )
    parser.add_argument(
        "--log-requests",
        metavar="FILE",
        default=env("TURNOUT_LOG_REQUESTS"),
        help="append a line for each proxied request, for `turnout report`",
    )
    parser.add_settings()


def run(args: argparse.Namespace, model: Model | None = None) -> int:
    check_replicas(args)
    require_http()
    if not (_key(args) or args.no_auth or is_loopback(args.host)):
        raise SetupError(
            f"other machines could reach {args.host!r}, so an API key is required. "
            "Set TURNOUT_API_KEY, or pass --no-auth if something else guards the port."
        )
    settings = settings_from(args)
    if args.ray:
        from ..frontends.ray.driver import serve_on_ray

        serve_on_ray(args, settings, model or resolve(settings.model))
        return 0
    from ..frontends.http.server import Server

    service, options = assemble(args, settings, model)

    async def work() -> None:
        log.info("%s", describe(service))
        await Server(service, options).run()

    run_service(service, work)
    return 0


def check_replicas(args: argparse.Namespace) -> None:
    if args.replicas and not args.ray:
        raise SetupError("--replicas needs --ray")


def assemble(
    args: argparse.Namespace, settings: Settings, model: Model | None
) -> tuple[Service, "Options"]:
    """What one server is made of, in this process or in a replica."""
    from ..frontends.http.server import Options
    from ..targets.client import credentials
    from ..targets.failures import Down

    service = Service(settings, model, max_pending=args.max_pending)
    try:
        for name, target in service.policy.targets.items():
            credentials(name, target, "")
    except Down as error:
        raise SetupError(f"{error}. Set that variable.") from None
    with suppress(ValueError, OSError):  # each stream takes two descriptors
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    request_log = LogFile(args.log_requests, "--log-requests") if args.log_requests else None
    service.log_files += [request_log] if request_log else []
    origins = args.allow_origin or ()
    key = _key(args)
    return service, Options(args.host, args.port, key, args.upload_timeout, origins, request_log)


def _key(args: argparse.Namespace) -> str | None:
    return (args.api_key or "").strip() or None


def _origin(word: str) -> str:
    if word not in ("*", "null") and not re.fullmatch(r"[\w+.-]+://[^\s/?#]+/?", word):
        raise argparse.ArgumentTypeError(f"expected one like http://localhost:3000, not {word!r}")
    return word


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
