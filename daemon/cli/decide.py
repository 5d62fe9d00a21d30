"""`turnout decide`, which stands in for `laya-cli`."""

import argparse
import os
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any

from ...config.families import LAYA
from ...router.wire import Json, decode
from ..core.admission import Permit
from ..core.batch import ask_batch, backend_of
from ..core.config import ServerConfig
from ..core.service import Service
from ..errors import SetupError
from ..frontends.lines.document import Input, open_input
from ..frontends.lines.session import Session
from ..models.names import Model, resolve
from ..system.logs import log
from . import serve
from .daemon import serve_lines
from .lifetime import end_with_parent
from .options import Parser, settings_from

LAYA_CLI_FOLDER = "models/laya"
SHORTHANDS = {
    "scorers": {
        "--cpu": "cpu",
        "--cuda": "cuda",
        "--vulkan": "webgpu,cpu",
        "--coreml": "webgpu,cpu",
    },
    "precision": {
        "--fp32": "fp32",
        "--fp16": "fp16",
        "--bf16": "bf16",
        "--experimental-bf16": "bf16",
        "--tensor-core-fp32": "fp32-split",
    },
}
IGNORED_SWITCHES = ("--flash-fp32", "--no-flash", "--no-batching")
IGNORED_NUMBERS = ("--max-questions", "--max-batch-questions", "--batch-wait-ms")


def configure(parser: Parser) -> None:
    parser.add_argument("--input", metavar="FILE", help="one JSON document, or JSON lines")
    parser.add_argument("--variant", choices=list(LAYA.variants), help="which Laya checkpoint")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--raw", dest="op", action="store_const", const="logits", help="give logits")
    mode.add_argument(
        "--prepare", dest="op", action="store_const", const="tokens", help="give token ids"
    )
    mode.add_argument("--server", action="store_true", help="answer over HTTP, as `serve` does")
    serve.configure(parser)

    laya = parser.add_argument_group("options of `laya-cli`")
    for dest, values in SHORTHANDS.items():
        for flag, value in values.items():
            about = f"--{dest} {value}"
            laya.add_argument(flag, dest=dest, action="store_const", const=value, help=about)
    laya.add_argument(
        "--max-pending-requests",
        dest="max_pending",
        metavar="N",
        help="--max-pending",
    )
    laya.add_argument(*IGNORED_SWITCHES, action="store_true", help="accepted; no effect")
    laya.add_argument(*IGNORED_NUMBERS, type=int, metavar="N", help="accepted; no effect")


def run(args: argparse.Namespace) -> int:
    if args.server and args.input:
        raise SetupError("--server answers over HTTP, and reads no --input")
    source = Input(0, False) if args.input in (None, "-") else open_input(args.input)
    spec = args.model or os.environ.get("TURNOUT_MODEL") or _unnamed_model(args.variant)
    config = serve.config_from(args, settings_from(args, model=spec))
    model = resolve(config.settings.model, config.variant)
    _say_variant(model, args.variant)
    if args.server:
        return serve.serve(config, model)

    end_with_parent()
    if config.ray:
        return _run_on_ray(args, config.ray, config, source)
    service, errors = Service(config.settings, model), []

    async def answer(message: Any, permit: Permit) -> Json:
        reply = await ask_batch(service, message, permit, args.op)
        if source.is_document and "error" in reply:
            errors.append(reply["error"])
        return reply

    def open_session() -> Session:
        backend, device = backend_of(service)
        print(f"Ready: {backend} ({device})", file=sys.stderr, flush=True)
        return Session(service.admission, answer, source.descriptor, skip_blank=False)

    status = serve_lines(service, open_session)
    if errors:
        raise SetupError(f"{args.input}: {errors[0]}")
    return status


def _run_on_ray(args: argparse.Namespace, address: str, config: ServerConfig, source: Input) -> int:
    from ..frontends.ray.connection import check_room, connected
    from ..frontends.ray.resources import portable, resources

    settings, output = portable(replace(config.settings, route_policy=None)), sys.stdout.buffer
    each = resources(settings)
    with redirect_stdout(sys.stderr), connected(address, relay_logs=False):
        from ..frontends.ray.labelling import label

        check_room(address, config.replicas or 1, each)
        for line in label(source.descriptor, settings, args.variant, args.op, config.replicas):
            output.write(line)
            if source.is_document and (error := decode(line).get("error")):
                raise SetupError(f"{args.input}: {error}")
    return 0


def _unnamed_model(variant: str | None) -> str | None:
    return LAYA_CLI_FOLDER if os.path.isdir(LAYA_CLI_FOLDER) else variant and "laya"


def _say_variant(model: Model, chosen: str | None) -> None:
    """Logs which variant of Laya was loaded, since `laya-cli` has a different default."""
    variant = next((v for v, name in LAYA.variants.items() if name == model.name), None)
    if variant is not None:
        hint = "" if chosen or variant == "english" else "; laya-cli's default is --variant english"
        log.info("using Laya's %s variant from %s%s", variant, model.folder, hint)
