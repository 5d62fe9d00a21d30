"""Reads the servers that `turnout init` is given, and finds the models to use on each."""

import re
from collections.abc import Sequence
from fnmatch import fnmatch
from urllib.parse import urlsplit

from ....router.policy.compiler import check_url
from ....router.policy.syntax import PolicyError
from ....router.policy.target import is_hosted, without_secrets
from ...errors import SetupError
from ...system.logs import log
from .model import ServedModel
from .servers import FoundServer, Location, discover

MOST_HOSTED_MODELS = 12
VARIABLE = re.compile(r"[A-Z_][A-Z\d_]*")
ROUTE = re.compile(
    r"(?:/v1)?(?:/(?:models|(?:chat/)?completions|embeddings|messages|responses|api/tags))?$"
)


async def find_servers(
    addresses: Sequence[str], key_flags: Sequence[str], model_flags: Sequence[str]
) -> list[FoundServer]:
    """The servers that can be used, with their chosen models. The rest are logged."""
    urls = list(dict.fromkeys(map(base_url, addresses)))
    keys = _key_variables(key_flags, urls)
    patterns = _by_server(model_flags, urls, "--models")

    def wanted(location: Location, model: ServedModel) -> bool:
        own = [pattern.strip().lower() for pattern in ",".join(patterns[location.url]).split(",")]
        return own == [""] or any(fnmatch(name.lower(), p) for name in model.names for p in own)

    servers = []
    for server in await discover([Location(url, keys.get(url)) for url in urls], wanted):
        models = [model for model in server.models if wanted(server.location, model)]
        if problem := _why_left_out(server, models, chosen=bool(patterns[server.location.url])):
            log.warning("%s is left out: %s", server.location, problem)
            continue
        for model in models:
            if not model.apis:
                log.warning("%s is left out: %s", model.name, model.note or "it is not for text")
        servers.append(server._replace(models=tuple(model for model in models if model.apis)))
    return servers


def base_url(word: str) -> str:
    """Reads an address as people type or paste one: with no scheme, or with a route at its end."""
    url = word.strip()
    if "://" not in url:
        bare_name = is_hosted(f"//{url}") and not re.search(r":\d+(?:/|$)", url)
        url = f"{'https' if bare_name else 'http'}://{url}"
    try:
        parts = urlsplit(check_url(url, "URL"))
    except PolicyError as error:
        raise SetupError(str(error)) from None
    path = parts.path.rstrip("/")
    if not path.endswith("/deployments", 0, path.rfind("/")):  # a deployment may have any name
        path = ROUTE.sub("", path)
    return parts._replace(path=path).geturl()


def _by_server(words: Sequence[str], urls: Sequence[str], flag: str) -> dict[str, list[str]]:
    """Sorts `[URL=]VALUE` flags by server. A value with no URL is for all of them."""
    values: dict[str, list[str]] = {url: [] for url in urls}
    for word in words:
        named, _, value = word.rpartition("=")
        meant = urls
        if named:  # its query may be left out
            meant = [url for url in urls if base_url(named) in (url, url.partition("?")[0])]
        if not meant:
            raise SetupError(f"{flag}: {without_secrets(named)} is not among the URLs")
        for url in meant:
            values[url].append(value)
    return values


def _key_variables(words: Sequence[str], urls: Sequence[str]) -> dict[str, str]:
    for word in words:
        if not VARIABLE.fullmatch(word.rpartition("=")[2]):
            raise SetupError("--api-key-env takes a variable's name, such as MY_KEY, not the key")
        if "=" not in word and len(urls) > 1:
            raise SetupError(f"--api-key-env: say which server may see the key, as in URL={word}")
    return {url: own[-1] for url, own in _by_server(words, urls, "--api-key-env").items() if own}


def _why_left_out(server: FoundServer, models: Sequence[ServedModel], chosen: bool) -> str | None:
    if server.problem and server.needs_key:
        return f"{server.problem}. Name its variable with --api-key-env."
    if server.problem:
        return server.problem
    if not models:
        return f"nothing matches --models; {server.list_models()}" if chosen else "it has no models"
    if is_hosted(server.location.url) and not chosen and len(models) > MOST_HOSTED_MODELS:
        return f"{server.list_models()}. Choose among them with --models {server.location}=NAMES."
    return None
