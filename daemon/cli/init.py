"""`turnout init`."""

import argparse
import json
import os
import re
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import uvloop

from ...config import FOLDER
from ...router.policy.compiler import PolicyError, check_url
from ...router.policy.target import is_hosted, without_secrets
from ..core.policy_source import STARTER
from ..errors import SetupError
from ..system.logs import CONTROL_CHARACTERS, log
from .options import Parser, check_writable, require_http

if TYPE_CHECKING:
    from ..tools.discovery.offer import Offer
    from ..tools.discovery.servers import Server

MOST_HOSTED_MODELS = 12
VARIABLE = re.compile(r"[A-Z_][A-Z\d_]*")
ROUTE = re.compile(r"(?:/v1)?(?:/(?:models|chat/completions|messages|responses|api/tags))?$")


def configure(parser: Parser) -> None:
    parser.add_argument("urls", nargs="+", metavar="URL", help="such as localhost:11434")
    parser.add_argument("--out", default="policy.json", metavar="FILE", help="default: policy.json")
    parser.add_argument("--force", action="store_true", help="replace FILE if it exists")
    parser.add_argument(
        "--models",
        action="append",
        default=[],
        metavar="[URL=]NAMES",
        help="use only these, such as 'qwen3*,gemma3:4b'; with URL=, of that server",
    )
    parser.add_argument(
        "--api-key-env",
        action="append",
        default=[],
        metavar="[URL=]VARIABLE",
        help="the variable that holds a server's key",
    )


def run(args: argparse.Namespace) -> int:
    require_http()
    from ..tools.discovery import planning
    from ..tools.discovery.advice import advice
    from ..tools.discovery.servers import Site, survey

    out = Path(args.out).expanduser()
    if os.path.lexists(out) and not args.force:
        raise SetupError(f"{out} exists. Name another file with --out, or replace it with --force.")
    check_writable(str(out), "--out")
    urls = list(dict.fromkeys(map(_base_url, args.urls)))
    keys = _key_variables(args.api_key_env, urls)
    patterns = _by_server(args.models, urls, "--models")

    def wanted(site: Site, offer: "Offer") -> bool:
        own = [pattern.strip().lower() for pattern in ",".join(patterns[site.url]).split(",")]
        return own == [""] or any(fnmatch(name.lower(), p) for name in offer.names for p in own)

    servers = []
    for server in uvloop.run(survey([Site(url, keys.get(url)) for url in urls], wanted)):
        offers = [offer for offer in server.offers if wanted(server.site, offer)]
        if problem := _why_not_used(server, offers, chosen=bool(patterns[server.site.url])):
            log.warning("%s is left out: %s", server.site, problem)
            continue
        for offer in offers:
            if not offer.apis:
                log.warning("%s is left out: %s", offer.model, offer.note or "it is not for text")
        servers.append(server._replace(offers=tuple(offer for offer in offers if offer.apis)))

    ranked = planning.backends(servers)
    if not any(backend.offer.converses for backend in ranked):
        raise SetupError("no server offered a model to chat with, so nothing was written.")
    choices = planning.choose(ranked)
    policy = planning.policy(ranked, choices, json.loads((FOLDER / STARTER).read_bytes()))
    with out.open("w" if args.force else "x", encoding="utf-8") as file:
        file.write(json.dumps(policy, indent=2, ensure_ascii=False) + "\n")
    found = [f"Found {server.program} at {server.site}" for server in servers]
    for line in (*found, "", *advice(ranked, choices, str(out))):
        print(line.translate(CONTROL_CHARACTERS))
    return 0


def _base_url(word: str) -> str:
    """As people type or paste one: with no scheme, or with a route at its end."""
    url = word.strip()
    if "://" not in url:
        bare_name = is_hosted(f"//{url}") and not re.search(r":\d+(?:/|$)", url)
        url = f"{'https' if bare_name else 'http'}://{url}"
    try:
        parts = urlsplit(check_url(url, "URL"))
    except PolicyError as error:
        raise SetupError(str(error)) from None
    return parts._replace(path=ROUTE.sub("", parts.path.rstrip("/"))).geturl()


def _by_server(words: Sequence[str], urls: Sequence[str], flag: str) -> dict[str, list[str]]:
    """Values that are each for the server that they name, or else for all."""
    values: dict[str, list[str]] = {url: [] for url in urls}
    for word in words:
        named, _, value = word.rpartition("=")
        if named and _base_url(named) not in values:
            raise SetupError(f"{flag}: {without_secrets(named)} is not among the URLs")
        for url in [_base_url(named)] if named else urls:
            values[url].append(value)
    return values


def _key_variables(words: Sequence[str], urls: Sequence[str]) -> dict[str, str]:
    for word in words:
        if not VARIABLE.fullmatch(word.rpartition("=")[2]):
            raise SetupError("--api-key-env takes a variable's name, such as MY_KEY, not the key")
        if "=" not in word and len(urls) > 1:
            raise SetupError(f"--api-key-env: say which server may see the key, as in URL={word}")
    return {url: own[-1] for url, own in _by_server(words, urls, "--api-key-env").items() if own}


def _why_not_used(server: "Server", offers: Sequence["Offer"], chosen: bool) -> str | None:
    if server.problem and "API key" in server.problem:
        return f"{server.problem}. Name its variable with --api-key-env."
    if server.problem:
        return server.problem
    if not offers:
        return f"nothing matches --models; {server.what_it_has()}" if chosen else "it has no models"
    if is_hosted(server.site.url) and not chosen and len(offers) > MOST_HOSTED_MODELS:
        return f"{server.what_it_has()}. Choose among them with --models {server.site}=NAMES."
    return None
