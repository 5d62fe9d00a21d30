"""Ray nodes on loopback, for a script to start and kill."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import gettempdir

import psutil

sys.path.insert(0, str(Path(__file__).parents[2] / "tests/support"))
import harness
from sealed import is_sealed, sealed

BIN = Path(sys.executable).parent
HEAD_IP, WORKER_IP = "127.0.0.2", "127.0.0.3"  # Ray would swap 127.0.0.1 for an outward address
ADDRESS = f"{HEAD_IP}:6379"
HEAD_PORT, WORKER_PORT = 8000, 8001


class Server(harness.Server):
    """Waits longer than a test's server does, and allows Ray's tracebacks in the log."""

    start_s = 600

    def __exit__(self, failure, *_):
        if failure:
            print(self.log[-2000:], file=sys.stderr)
        self.process.terminate()
        assert self.process.wait(120) == 0, self.log


def seal() -> None:
    """Starts this script again with only loopback. Whatever it leaves running ends with it."""
    if not is_sealed():
        subprocess.run([BIN / "turnout", "fetch"], check=True, stdout=subprocess.DEVNULL)
        os.execvp("unshare", sealed(sys.executable, *sys.argv))
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    os.environ["RAY_SERVE_WORKER_PROXY_HTTP_PORT"] = str(WORKER_PORT)  # both bind 0.0.0.0
    os.environ["PYTHONUNBUFFERED"] = "1"


def start(cpus: int, *, head: bool = False) -> psutil.Process:
    role = ["--head", "--include-dashboard=false"] if head else [f"--address={ADDRESS}"]
    if head:
        subprocess.run(
            [BIN / "ray", "get-auth-token", "--generate"], check=True, capture_output=True
        )
    ports = 20_000 if head else 21_000
    command = [BIN / "ray", "start", "--block", f"--num-cpus={cpus}", *role]
    command += [f"--min-worker-port={ports}", f"--max-worker-port={ports + 999}"]
    command += ["--dashboard-agent-listen-port=0", "--object-store-memory=200000000"]
    command += [f"--node-ip-address={HEAD_IP if head else WORKER_IP}"]
    command += ["--include-log-monitor=false", "--no-monitor"]
    env = os.environ | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0" if head else "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    node = psutil.Popen(command, env=env, cwd=gettempdir(), process_group=0, **pipes)
    said = []
    for line in node.stdout:
        said.append(line)
        if "Ray runtime started" in line:
            return node
    said += [log.read_text()[:600] for log in Path(gettempdir()).glob("ray/*/logs/raylet*.err")]
    sys.exit("".join(said))


def family(process: psutil.Process) -> list[psutil.Process]:
    return [process, *process.children(recursive=True)]


def kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
