"""Talks to the Hugging Face Hub, in a process of its own.

The Hub's client takes its options from the environment, once, when it is imported. Here they can
be set without changing the environment, the logging or the client of a program that uses Router.
"""

import errno
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal, TypeVar

import msgspec

from ..system.tether import tethered

T = TypeVar("T")
Problem = Literal["network", "busy", "refused", "absent", "full", "read-only"]

CLIENT_OPTIONS = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_VERBOSITY": "error",
    "TQDM_POSITION": "-1",  # the client's switch for a bar with no terminal
}
PROBLEM_BY_STATUS: dict[int, Problem] = {
    401: "refused",
    403: "refused",
    404: "absent",
    429: "busy",
    500: "busy",
    502: "busy",
    503: "busy",
    504: "busy",
}
PROBLEM_BY_ERRNO: dict[int, Problem] = {
    errno.ENOSPC: "full",
    errno.EDQUOT: "full",
    errno.EROFS: "read-only",
    errno.EACCES: "read-only",
}
PAUSES_S = (1, 2, 4, 8)
LONGEST_PAUSE_S = 60


class HubRequest(msgspec.Struct):
    repo: str
    revision: str | None
    files: list[str]
    cache: str | None = None
    """The folder to download the files into. If None, they are only listed."""


class HubListing(msgspec.Struct, tag=True):
    revision: str | None
    hashes: list[str]
    """One for each file asked for: SHA-256 if it is large, and git's object id if it is small."""


class HubFailure(msgspec.Struct, tag=True):
    problem: Problem
    cause: str


HubOutcome = HubListing | HubFailure


class DownloadError(Exception):
    def __init__(self, problem: Problem, cause: str) -> None:
        super().__init__(cause)
        self.problem: Problem = problem


def ask_hub(request: HubRequest) -> HubListing:
    """Lists or downloads the files. Progress goes to standard error."""
    done = subprocess.run(
        tethered([sys.executable, "-P", "-m", __name__]),
        input=msgspec.json.encode(request),
        stdout=subprocess.PIPE,
        env=CLIENT_OPTIONS | dict(os.environ),
    )
    if done.returncode:
        raise DownloadError("network", f"the download ended with status {done.returncode}")
    outcome: HubOutcome = msgspec.json.decode(done.stdout, type=HubOutcome)
    if isinstance(outcome, HubFailure):
        raise DownloadError(outcome.problem, outcome.cause)
    return outcome


def _perform(request: HubRequest) -> HubListing:
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url

    # With no network a listing fails at once, where a download would retry for half a minute.
    revision, hashes = request.revision, []
    for file in request.files:
        url = hf_hub_url(request.repo, file, revision=revision)
        listed = _retrying(
            partial(get_hf_file_metadata, url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        )
        revision = revision or listed.commit_hash
        hashes.append(listed.etag or "")
    for file in request.files if request.cache else ():
        _retrying(
            partial(hf_hub_download, request.repo, file, revision=revision, cache_dir=request.cache)
        )
    return HubListing(revision, hashes)


def _retrying(call: Callable[[], T]) -> T:
    """Try again while the Hub is busy, after the pause that it asks for."""
    for pause in PAUSES_S:
        try:
            return call()
        except Exception as error:
            if _problem(error) != "busy":
                raise
            asked = _response(error).headers.get("Retry-After", "")
            time.sleep(min(int(asked), LONGEST_PAUSE_S) if asked.isdecimal() else pause)
    return call()


def _problem(error: BaseException) -> Problem:
    if (response := _response(error)) is not None:
        return PROBLEM_BY_STATUS.get(response.status_code, "network")
    for number, problem in PROBLEM_BY_ERRNO.items():
        # The client's Rust part passes on only the text of a system error.
        if any(os.strerror(number) in str(cause) for cause in _causes(error)):
            return problem
    about_a_file = any(getattr(cause, "filename", None) for cause in _causes(error))
    return "read-only" if about_a_file else "network"


def _response(error: BaseException) -> Any:
    """The reply behind an error. Its class differs by the client's version."""
    replies = (getattr(cause, "response", None) for cause in _causes(error))
    return next((reply for reply in replies if reply is not None), None)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    outcome: HubOutcome
    try:
        outcome = _perform(msgspec.json.decode(sys.stdin.buffer.read(), type=HubRequest))
    except Exception as error:  # the client's errors differ by version and by HTTP library
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        outcome = HubFailure(_problem(error), cause)
    sys.stdout.buffer.write(msgspec.json.encode(outcome))


if __name__ == "__main__":
    main()
