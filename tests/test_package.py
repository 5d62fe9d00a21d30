"""The layering of imports, the public names, and installing with and without a compiler."""

import ast
import os
import shutil
import subprocess
import sys
from collections import defaultdict
from importlib import import_module
from importlib.util import find_spec, resolve_name
from pathlib import Path

import pytest
from harness import ROOT, Daemon, eventually, fake, refused, turnout

MAY_IMPORT = {
    "config": ("config",),
    "router": ("router", "config"),
    "kernels": ("kernels",),
    "scorers": (
        *("scorers", "kernels", "config", "__version__"),
        *("router.wire", "router.labels", "router.questions", "router.cache"),
    ),
    "daemon": ("daemon", "router", "config", "__version__"),
}
WITHIN_DAEMON = {
    "errors": (),
    "settings": (),
    "system": (),
    "models": ("system",),
    "scoring": ("models", "system"),
    "core": ("scoring", "models", "system"),
    "targets": ("system",),
    "proxy": ("core", "targets", "system"),
    "frontends": ("proxy", "core", "targets", "scoring", "models", "system"),
    "tools": ("core", "targets", "scoring", "models", "system"),
    "cli": ("tools", "frontends", "core", "models", "system"),
}
"""What each part of daemon/ may import, apart from `errors` and `settings`."""
IMPURE = {"asyncio", "io", "logging", "numpy", "os", "pathlib", "random", "sys", "time"}


def imports(path):
    package = ".".join(("turnout", *path.relative_to(ROOT).parent.parts))
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_run_one_way(layer):
    found = {name for path in (ROOT / layer).rglob("*.py") for name in imports(path)}
    allowed = tuple(f"turnout.{name}." for name in MAY_IMPORT[layer])
    own = {name for name in found if name.partition(".")[0] == "turnout"}
    assert found and not {name for name in own if not f"{name}.".startswith(allowed)}
    assert layer != "router" or not {name.partition(".")[0] for name in found} & IMPURE


def test_imports_run_one_way_within_the_daemon():
    for path in (ROOT / "daemon").rglob("*.py"):
        part = path.relative_to(ROOT / "daemon").parts[0].removesuffix(".py")
        used = {name.split(".")[2] for name in imports(path) if name.startswith("turnout.daemon.")}
        assert used <= {part, "errors", "settings", *WITHIN_DAEMON.get(part, ())}, path


def test_a_class_name_means_one_thing():
    """Modules that do one job for different APIs, backends or models may use the same names."""
    siblings = ("router/apis/", "kernels/", "scorers/encoders/", "scorers/families/")
    homes = defaultdict(set)
    for path in (path for layer in MAY_IMPORT for path in (ROOT / layer).rglob("*.py")):
        place = path.relative_to(ROOT).as_posix()
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                homes[node.name].add(next(filter(place.startswith, siblings), place))
    assert not {name: places for name, places in homes.items() if len(places) > 1}


def test_what_the_backends_share_imports_none_of_them():
    backends = [
        f"turnout.kernels.{init.parent.name}" for init in ROOT.glob("kernels/*/__init__.py")
    ]
    found = {name for path in ROOT.glob("kernels/*.py") for name in imports(path)}
    assert backends and not {name for name in found if name.startswith(tuple(backends))}


def test_the_public_names_are_those_that_the_manual_shows():
    package = import_module("turnout")
    replies = ["DecideReply", "RouteReply", "StatusReply"]
    assert set(package.__all__) == {"AsyncRouter", "Router", "RequestError", "SetupError", *replies}
    assert all(getattr(package, name) for name in package.__all__)
    assert not find_spec("ray") or callable(package.ray_app)
    assert import_module("turnout.kernels.ops").Graph


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_supervisor_loads_no_numerical_library(encoder):
    with Daemon() as daemon:
        daemon.route("hello")
        pids = daemon.process.pid, daemon.ready["scorers"][0]["pid"]
        supervisor, scorer = (Path(f"/proc/{pid}/maps").read_text() for pid in pids)
    assert "/numpy/" in scorer and not any(
        f"/{name}/" in supervisor for name in ("numpy", "tokenizers", "cupy")
    )


def test_only_the_proxy_needs_the_extras(policy, tmp_path):
    extras = ["aiohttp", "genai_prices", "gguf", "jsonschema", "prometheus_client", "ray", "yarl"]
    (tmp_path / "sitecustomize.py").write_text(
        f"import sys; sys.modules.update(dict.fromkeys({extras}))\n"
        "from turnout.daemon.cli import bench, decide, doctor, evaluate, fetch, report, train\n"
        "print('imported', file=sys.stderr)"
    )
    env = {"PYTHONPATH": str(tmp_path)}
    targets = {"a": {"url": "http://127.0.0.1:1"}, "b": {"url": "https://llm.example"}}
    flags = *fake(), *policy(classes={"code": {"device": "a", "escalate_to": "b"}}, targets=targets)
    routed = turnout("route", *flags, "code", env=env)
    assert routed.stdout == "a\n" and "imported" in routed.stderr
    assert 'needs the "http" extra' in refused("serve", *flags, env=env)


@pytest.mark.parametrize("forced", ["", "numpy"])
def test_numpy_standing_in_is_said_once_unless_it_was_asked_for(tiny, tmp_path, forced):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys; sys.modules['turnout.kernels._native'] = None"
    )
    env = {"PYTHONPATH": str(tmp_path), "TURNOUT_KERNELS": forced}
    with Daemon(tiny / "laya", "--scorers", "cpu,cpu", env=env) as daemon:
        eventually(lambda: [scorer["kernels"] for scorer in daemon.scorers()] == ["numpy"] * 2)
    assert daemon.log.count("install a C compiler") == (not forced)


@pytest.mark.parametrize(
    "compiler",
    [pytest.param(True, marks=pytest.mark.slow), False],
    ids=["git URL", "wheel with no compiler"],
)
def test_an_installed_copy_routes(encoder, tmp_path, compiler):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(
        ROOT,
        source,
        ignore=shutil.ignore_patterns(".*", "build", "tests", "scripts", "*.so", "*.egg-info"),
    )

    def run(*command, **env):
        subprocess.run(
            list(map(str, command)),
            check=True,
            cwd=source,
            env=os.environ | env,
            capture_output=True,
        )

    pip = sys.executable, "-P", "-m", "pip"
    if compiler:
        for words in ("init", "add .", "-c user.name=t -c user.email=t@example.org commit -m t"):
            run("git", *words.split())
        origin = f"git+file://{source}"
    else:
        run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ".", CC="/no/such/cc")
        (origin,) = tmp_path.glob("*-cp311-abi3-*.whl")
    run(*pip, "install", "--no-deps", "--target", site, origin)

    # A fresh environment, so that the checkout's editable install cannot lend it a file.
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    libraries = Path(pytest.__file__).parents[1]
    env = {"PYTHONPATH": f"{site}:{libraries}"}
    options = {"env": env, "cwd": tmp_path, "python": tmp_path / "env/bin/python"}
    report = turnout("doctor", **options).stdout
    assert str(site) in report and ("numpy, which is several times slower" in report) != compiler
    routed = turnout("route", "--classify", "Write a Go function to sort.", **options)
    assert routed.stdout.startswith("code")
    assert routed.stderr.count("numpy, which is several times slower") == (not compiler)
    assert (site / "turnout/kernels/_native.abi3.so").exists() == compiler
    assert not [path for path in shipped_files() if not (site / "turnout" / path).exists()]


def shipped_files():
    """Every module and data file of the source folders. C source is compiled, not shipped."""
    for layer in MAY_IMPORT:
        for path in (ROOT / layer).rglob("*.*"):
            if path.suffix not in (".c", ".h", ".so", ".pyc") and path.name[0] != ".":
                yield path.relative_to(ROOT)
