"""`turnout daemon`, which also stands in for `laya daemon`."""

import argparse
import asyncio
import os
from collections.abc import Callable

from ...config.devices import DEVICES, device_of
from ...config.families import LAYA
from ..core.service import Service
from ..frontends.lines.session import Session
from ..models.names import resolve
from ..system.logs import log
from .lifetime import end_with_parent, run_service
from .options import Parser, settings_from

DRAIN_S = 0.7
FLUSH_S = 0.5
"""The time that the parent has to read the last replies, which may not all fit in its pipe."""


def configure(parser: Parser) -> None:
    parser.add_argument("path", nargs="?", metavar="MODEL", help="a name, a folder or a GGUF path")
    laya = parser.add_argument_group("options of `laya daemon`")
    laya.add_argument("--family", choices=["auto", *LAYA.variants], help="which Laya checkpoint")
    laya.add_argument("--device", help=f"{', '.join(DEVICES)}; anything else means auto")
    laya.add_argument("--models-dir", metavar="DIR", help="a Laya folder")
    laya.add_argument("--cuda-graph", action="store_true", help="accepted; graphs are always used")
    laya.add_argument("--max-batch", metavar="N", help="accepted; batches are sized in tokens")
    parser.add_settings()


def run(args: argparse.Namespace) -> int:
    end_with_parent()
    variant = None if args.family == "auto" else args.family
    scorers = args.scorers or os.environ.get("TURNOUT_SCORERS")
    if not scorers and device_of(args.device or ""):
        scorers = args.device
    model = args.model or args.path or args.models_dir or os.environ.get("TURNOUT_MODEL")
    settings = settings_from(args, model=model or (variant and "laya"), scorers=scorers or None)
    return serve_routes(Service(settings, resolve(settings.model, variant)))


def serve_routes(service: Service) -> int:
    def open_session() -> Session:
        log.info("%s", service.summary())
        session = Session(service.admission, service.answer)
        session.send({**service.greeting()})
        return session

    return serve_lines(service, open_session)


def serve_lines(service: Service, open_session: Callable[[], Session]) -> int:
    async def work(_hurry: asyncio.Event) -> None:
        session = open_session()
        try:
            await session.run()
        except asyncio.CancelledError:  # told to stop: what was read still gets a reply
            session.stop_reading()
            answering = asyncio.create_task(session.run())
            await asyncio.wait([answering], timeout=DRAIN_S)
            await service.close()
            await asyncio.wait([answering], timeout=FLUSH_S)
        finally:
            session.close()

    run_service(service, work)
    return 0
