"""A real Ollama for the examples, with a clean environment and a home of its own."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from turnout.daemon.models.hub import hub_cache

URL = "http://127.0.0.1:11434"


@contextmanager
def ollama_with(model: str, modelfile: str, home: Path, **variables: str) -> Iterator[None]:
    """Also replaces this process's environment, so that whatever else it starts is clean too."""
    clean = {"PATH": os.environ["PATH"], "HOME": str(home), "HF_HUB_CACHE": str(hub_cache())}
    os.environ.clear()
    os.environ.update(clean | variables, OLLAMA_NO_CLOUD="1")
    (home / "Modelfile").write_text(f"{modelfile}PARAMETER num_thread 1\n")
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": home}
    with subprocess.Popen(["ollama", "serve"], **quiet) as ollama:
        try:
            while subprocess.run(["ollama", "list"], **quiet).returncode:
                assert ollama.poll() is None, "ollama serve failed"
                time.sleep(0.5)
            subprocess.run(["ollama", "create", model], check=True, **quiet)
            yield
        finally:
            ollama.terminate()
