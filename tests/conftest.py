import inspect
import json
import os
import sys
from pathlib import Path

import pytest
import uvloop
from hypothesis import HealthCheck, settings

# `kernels/` in the checkout would hide the package of that name.
ROOT = Path(__file__).resolve().parents[1]
sys.path[:] = [entry for entry in sys.path if Path(entry or ".").resolve() != ROOT]
for name in [name for name in os.environ if name.startswith("TURNOUT_")]:
    del os.environ[name]
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # the tests start Python hundreds of times
sys.dont_write_bytecode = False
os.environ["TURNOUT_CACHE_DIR"] = str(ROOT / ".prepared_cache")  # not the user's own
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its spare threads would spin on the other workers' cores
pytest.register_assert_rewrite("harness", "cases")
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _state_home(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))  # not the user's own


@pytest.fixture(scope="session")
def encoder():
    from turnout.daemon.models.hub import fetch
    from turnout.daemon.models.names import DEFAULT_ENCODER

    return fetch(DEFAULT_ENCODER)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A folder with a tiny checkpoint of each layout."""
    from seeded import materialise

    folder = tmp_path_factory.mktemp("tiny")
    for layout in (ROOT / "tests/data/tiny").iterdir():
        materialise(layout, folder / layout.name)
    return folder


@pytest.fixture
def policy(tmp_path):
    """Writes a policy file, and gives the flags that select it."""

    def write(**fields):
        (tmp_path / "policy.json").write_text(json.dumps({"classes": {}} | fields))
        return "--route-policy", tmp_path / "policy.json"

    return write


@pytest.fixture
def backends():
    from fake_backend import Backend

    with Backend("a") as a, Backend("b") as b, Backend("c") as c:
        yield a, b, c


@pytest.fixture(scope="module")
def _shared_server(tmp_path_factory):
    from harness import Server, fake

    folder = tmp_path_factory.mktemp("proxy")
    (folder / "policy.json").write_text('{"classes": {}}')
    flags = "--route-policy", folder / "policy.json", "--log-requests", folder / "requests.jsonl"
    with Server(*fake(), *flags, "--allow-origin", "https://app.example") as server:
        server.folder = folder
        yield server


@pytest.fixture
def proxy(_shared_server):
    """Gives a module's one server a new policy. The first target is the default."""

    def configure(targets, **fields):
        if not isinstance(targets, dict):
            targets = {backend.name: {"url": backend.url} for backend in targets}
        fields = {"default": next(iter(targets)), "classes": {}, "targets": targets} | fields
        (_shared_server.folder / "policy.json").write_text(json.dumps(fields))
        _shared_server.reload()
        return _shared_server

    return configure


def pytest_pyfunc_call(pyfuncitem):
    """Runs an `async def` test on the loop that Turnout uses."""
    if inspect.iscoroutinefunction(test := pyfuncitem.obj):
        names = inspect.signature(test).parameters
        uvloop.run(test(**{name: pyfuncitem.funcargs[name] for name in names}))
        return True
