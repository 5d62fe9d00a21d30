"""`turnout route`, with the flags, output and exit codes of `1bit route`."""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from contextlib import AsyncExitStack
from pathlib import Path

import uvloop

from ...router.apis import APIS
from ...router.request import Route
from ...router.text import json_as_utf8
from ...router.wire import MAX_LINE_BYTES, Json, decode, invalid, too_long, well_formed
from ...router.wire.replies import Explanation
from ..core.service import Service
from ..core.state import StateFile
from ..core.state_path import state_path
from ..errors import SetupError
from ..system.logs import CONTROL_CHARACTERS
from .daemon import serve_routes
from .lifetime import end_with_parent
from .options import Parser, settings_from
from .printing import print_json

SHOWN_CHARS = 600


def configure(parser: Parser) -> None:
    parser.add_argument("text", nargs="?", metavar="TEXT", help="the request's text")
    parser.add_argument("--state", metavar="TEXT", help="the same, as a flag")
    parser.add_argument("--request", metavar="FILE", help="an LLM request body; - reads stdin")
    parser.add_argument(
        "--classify", action="store_true", help="print class, confidence and target"
    )
    parser.add_argument("--json", action="store_true", help="print the protocol's reply")
    parser.add_argument("--explain", action="store_true", help="show what was read and decided")
    parser.add_argument(
        "--api", choices=APIS, metavar="NAME", help="the body's API (default: told from its shape)"
    )
    parser.add_argument(
        "--state-file", metavar="FILE", help="a server's state file, to decide as it would"
    )
    parser.add_argument("--serve", action="store_true", help="answer JSON lines, as `daemon` does")
    parser.add_settings()


def run(args: argparse.Namespace) -> int:
    if not (args.model or os.environ.get("TURNOUT_MODEL")):
        args.model = os.environ.get("ONEBIT_LAYA_MODEL") or None
    if args.serve:
        end_with_parent()
        return serve_routes(Service(settings_from(args)))
    subject, data = _subject(args)
    route = Route(subject, explain=args.explain, api=args.api)
    service = Service(settings_from(args))
    if needs_model := service.needs_model(route):
        service.prepare()

    async def decide() -> Json:
        async with AsyncExitStack() as stack:
            stack.push_async_callback(service.close)
            if service.policy.has_urls:  # so it answers as a server with this policy would
                path = state_path(args.state_file or os.environ.get("TURNOUT_STATE_FILE"), service)
                service.use_store(store := StateFile(path if path.exists() else None))
                stack.push_async_callback(store.close)
            if needs_model:
                await service.start()
            with service.admission.admit() as permit:
                return await service.route(route, permit, data=data)

    reply = uvloop.run(decide())
    if args.json:
        print_json(reply)
    elif args.explain:
        for name, value in _explanation(reply):
            print(f"{name:<14}{value}".translate(CONTROL_CHARACTERS))
    elif "error" not in reply:
        print(_summary(reply) if args.classify else reply["device"])
    if "error" in reply:
        raise SetupError(reply["error"])
    loaded = f"scorer loaded in {service.load_ms:.0f} ms" if needs_model else "no model needed"
    fallback = f" (fallback: {reply['reason']})" if "reason" in reply else ""
    timing = f"turnout route: {loaded}, decision in {reply['decision_ms']:.1f} ms{fallback}"
    print(timing.translate(CONTROL_CHARACTERS), file=sys.stderr)
    return 0


def _subject(args: argparse.Namespace) -> tuple[str | Json, bytes | None]:
    """A text, or a request body with its bytes."""
    given = [value for value in (args.text, args.state, args.request) if value is not None]
    if len(given) != 1:
        raise SetupError("give one of TEXT, --state TEXT and --request FILE, or use --serve")
    if args.request is None:
        if not given[0]:
            raise SetupError("the text is empty; give the request to route")
        return well_formed(given[0]), None
    with sys.stdin.buffer if args.request == "-" else Path(args.request).open("rb") as file:
        data = file.read(MAX_LINE_BYTES + 1)
    if len(data) > MAX_LINE_BYTES:
        raise too_long()
    data = json_as_utf8(data)
    if not isinstance(body := decode(data), dict):
        raise invalid(f"{args.request}: expected an LLM request body, which is a JSON object")
    return body, data


def _summary(reply: Json) -> str:
    return f"{reply['class']} {reply['confidence']:.2f} {reply['device']}"


def _explanation(reply: Json) -> Iterator[tuple[str, str]]:
    """The lines of --explain, each as a heading and a value."""
    why: Explanation = reply["explain"]
    text, needs = why["text"], why["needs"]
    if text and len(text) > SHOWN_CHARS:
        text = f"{text[: SHOWN_CHARS // 2]} [...] {text[-SHOWN_CHARS // 2 :]}"
    yield "text", json.dumps(text, ensure_ascii=False) if text else "none"
    yield "size", f"{why['chars']} characters"
    if (attached := why["attached_chars"]) != 0:
        yield "attached", f"{attached} characters" if attached else "a document of unknown size"
    for what, size in why["left_out"].items():
        yield "left out", f"{what}, {size} characters"
    features = [feature for feature in ("images", "tools") if needs[feature]]
    yield "needs", ", ".join([f"about {needs['tokens']} tokens", *features])
    yield from ((field, reply[field]) for field in ("source", "reason") if field in reply)
    if probabilities := reply.get("probabilities"):
        yield "probabilities", ", ".join(f"{name} {p:.4f}" for name, p in probabilities.items())
    if "difficulty" in reply:
        yield "difficulty", f"{reply['difficulty']:.2f}"
    if "likeness" in reply:
        verdict = ", so it is like no class" if "like_no_class" in reply else ""
        yield "likeness", f"{reply['likeness']:.4f}{verdict}"
    yield from (("target", step) for step in why["targets"])
    if "error" not in reply:
        yield "route", _summary(reply)
