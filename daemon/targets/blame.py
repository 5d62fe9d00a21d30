"""Reads a target's error, and says whose fault it is: the target's, the request's or the client's.

Servers agree on few statuses and on no wording, so each kind of error is told by the words that it
needs: an overflow, for example, speaks of the input's size and of going past a limit.
"""

import re

from .failures import Failure, Fault, Response

READ_BYTES = 4096
QUOTED_CHARS = 300
ACCOUNT_STATUSES = (401, 402, 403)
REQUEST_STATUSES = (400, 404, 405, 406, 409, 411, 413, 414, 415, 416, 422, 431, 500, 501)
"""Those that a request can bring about. Any other, such as a redirect, is the target's doing."""

# An error may quote the request, as pydantic's do, and a user may well ask about errors.
QUOTED_REQUEST = re.compile(
    r"""["']input\\?["']: ?|input value=|"(?:instructions|tools)": ?|\btools = |\btool type: """
    r"|parse input at pos"
)
QUOTED_NAME = re.compile(r"""(?<=\w )(['`]|\\")[^'`"]{0,80}?\1""")
MESSAGE = re.compile(r'"(?:message|error|detail)": ?"((?:[^"\\]|\\.)+)')
STATUS_INSIDE = re.compile(r'"(?:code|status|status code)": ?"?([45]\d\d)\b')
CLIENTS_TYPE = re.compile(r"invalid (?:request|argument|prompt)|badrequest")

INPUT_SIZE = re.compile(
    r"context ?(?:length|window|size|limit)|\bn ctx\b|model len|(?:prompt|input|sequence) length"
    r"|(?:prompt|input|conversation|messages?|history)(?: is| are)? (?:too (?:long|large)|exceed)"
    r"|(?:prompt|input|total|request|model) tokens?\b|tokens? (?:count|limit)|too many tokens"
    r"|length of the (?:messages|prompt|input)|inputs\W+ tokens|the context\b|\d tokens\b"
)
PAST_A_LIMIT = re.compile(
    r"exceed|overflow|too (?:long|large|many)|(?:longer|larger|greater|more) than|maximum|\breduce"
    r"|(?:is|of) only|up to|not enough|must be (?:<|less)|range of|\bfit\b|>="
)
OUTPUT_CEILING = re.compile(r"max ?(?:completion |output |new )?tokens|maxoutputtokens|num predict")
WHOLE_CONTEXT = re.compile(r"context|model len|(?:input|prompt)s?\W+tokens")
TOO_LARGE = re.compile(r"request too large")
RATE = re.compile(r"rate limit|per min|\btpm\b|throttl")
CREDIT = re.compile(
    r"credit balance|insufficient (?:\w+ )?(?:credit|quota|balance|fund)|payment required"
    r"|billing (?:details|hard limit|(?:is )?not (?:active|enabled))|(?:enable|and) billing"
    r"|(?:out of|no|more|enough) credits?|(?:spend\w*|usage) limit|exceeded your (?:\w+ )?quota"
    r"|(?:quota|budget) (?:\w+ ){0,2}exceeded|(?:incorrect|invalid) api key"
    r"|api key (?:is )?(?:not valid|invalid|expired)"
)
MISSING_MODEL = re.compile(
    r"(?<!/)(?:model|deployment)(?:[^\n]{0,120}? )?(?:not ?found|does ?n[o']t exist|decommissioned"
    r"|is not (?:loaded|available))|(?:unknown|no such|invalid|not a valid|failed to load) model"
    r'|no models? (?:are )?loaded|"message": ?"model: |no endpoints found for'
)
REFUSED_FEATURE = re.compile(
    r"unsupported|n[o']t (?:\w+ )?support|only support|requires --|not a multimodal|\btemplate\b"
    r"|not (?:permitted|allowed|enabled|implemented)|roles must alternate|reasoning effort"
    r"|(?:unrecogni[sz]ed|unknown|unexpected|extra) (?:\w+ )?"
    r"(?:arg|param|field|key|name|propert|input|variant|tool)"
)
UNKNOWN_ROUTE = re.compile(r"(?:unexpected|unknown|invalid|no such) (?:endpoint|route|path|url)")
NO_PROVIDER = re.compile(r"no endpoints found that")
MODERATION = re.compile(r"moderation|flagged")


def blame(response: Response, *, clients_model: bool = False) -> Failure | None:
    """For a reply with a status of 300 or more. None means that the client made a mistake.

    With `clients_model` the client chose the model's name, so its absence is no sign of ill health.
    """
    return _blame(response, response.status, _words(response.body), clients_model)


def blame_inside(response: Response, error: bytes, *, clients_model: bool = False) -> Failure:
    """For an error in a reply whose status is 200."""
    words = _words(error)
    inside = STATUS_INSIDE.search(words)
    status = int(inside[1]) if inside else 400 if CLIENTS_TYPE.search(words) else 200
    failure = _blame(response, status, words, clients_model)
    if failure and failure.fault is Fault.OVERFLOW:
        return failure
    fault = failure.fault if failure else Fault.TARGET if status == 200 else Fault.REQUEST
    return Failure("its reply began with an error", fault, response)


def quoted(error: bytes) -> str:
    """The start of an error's message, on one line."""
    text = error[:READ_BYTES].decode(errors="replace")
    return " ".join((found[1] if (found := MESSAGE.search(text)) else text).split())[:QUOTED_CHARS]


def _blame(response: Response, status: int, words: str, clients_model: bool) -> Failure | None:
    def failure(fault: Fault, detail: str = "") -> Failure:
        return Failure(f"it answered {status}{detail}", fault, response)

    if status in ACCOUNT_STATUSES:
        if MODERATION.search(words):
            return failure(Fault.REQUEST, ": it flagged the request")
        return failure(Fault.TARGET, ": it refused Turnout's key or account")
    if status == 429:  # a request that is over the limit for a whole minute says nothing of others
        return failure(Fault.REQUEST if TOO_LARGE.search(words) else Fault.TARGET)
    if _is_overflow(words):
        return Failure("its context is too small", Fault.OVERFLOW, response)
    if status != 200 and status not in REQUEST_STATUSES:
        return failure(Fault.TARGET)
    if status == 413 or RATE.search(words):
        return failure(Fault.TARGET if status == 200 else Fault.REQUEST)
    # These two cool the target down, so the name of a client's tool must not be able to spell them.
    unquoted = QUOTED_NAME.sub("", words)
    if CREDIT.search(unquoted):
        return failure(Fault.TARGET, ": it refused Turnout's key or account")
    if MISSING_MODEL.search(unquoted):
        return failure(Fault.REQUEST if clients_model else Fault.TARGET, ": it lacks the model")
    if NO_PROVIDER.search(words):
        return failure(Fault.REQUEST, ": it lacks a feature of the request")
    if UNKNOWN_ROUTE.search(words) or status in (404, 405):
        return failure(Fault.NO_ROUTE)
    if REFUSED_FEATURE.search(words) or OUTPUT_CEILING.search(words):
        return failure(Fault.REQUEST, ": it refused a field of the request")
    if status == 501:
        return failure(Fault.NO_ROUTE)
    if status == 500:
        return failure(Fault.TARGET if "Retry-After" in response.headers else Fault.UNCLEAR)
    return None


def _words(error: bytes) -> str:
    """The server's own words, in lower case, with identifiers split into words."""
    text = error[:READ_BYTES].decode(errors="replace").lower().replace("_", " ")
    return QUOTED_REQUEST.split(text.replace("\\u003e", ">").replace("\\u003c", "<"), 1)[0]


def _is_overflow(words: str) -> bool:
    if RATE.search(words) or (OUTPUT_CEILING.search(words) and not WHOLE_CONTEXT.search(words)):
        return False
    return bool(INPUT_SIZE.search(words) and PAST_A_LIMIT.search(words))
