"""A `turnout serve` for a script to drive."""

import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil


@contextmanager
def serve(policy: Path, *flags: str) -> Iterator[tuple[str, psutil.Process]]:
    """Gives its address and process. Its log and its state file are beside the policy."""
    command = [sys.executable, "-P", "-m", "turnout", "serve", "--port", "0", *flags]
    command += ["--state-file", str(policy.with_name("state.sqlite"))]
    log = policy.with_name("serve.log")
    log.unlink(missing_ok=True)  # a server that is draining may still write to the old one
    with (
        log.open("w") as sink,
        subprocess.Popen([*command, "--route-policy", str(policy)], stderr=sink) as server,
    ):
        try:
            while not (found := re.search(r"listening on (\S+)", log.read_text())):
                assert server.poll() is None, log.read_text()
                time.sleep(0.1)
            yield found[1], psutil.Process(server.pid)
        finally:
            server.terminate()
