"""Starts the proxies that proxy.py compares, each in front of one backend."""

import json
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from serving import serve

KEY = "sk-dummy-for-the-benchmark"
REPLY = {
    "id": "r",
    "object": "chat.completion",
    "created": 1,
    "model": "m",
    "choices": [
        {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "word"}}
    ],
    "usage": {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10},
}
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr crit;
events {{ worker_connections 8192; }}
http {{
  access_log off; client_max_body_size 0; keepalive_requests 1000000;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
  uwsgi_temp_path .; scgi_temp_path .;
  client_body_buffer_size 4m; default_type application/json;
  upstream answer {{ server unix:answer.sock; keepalive 16; }}
  server {{ listen unix:answer.sock; return 200 '{reply}'; }}
  server {{ listen 127.0.0.1:{port}; location / {{
    proxy_pass http://answer; proxy_http_version 1.1; proxy_pass_request_body off;
    proxy_set_header Content-Length ""; proxy_set_header Connection "";
  }} }}
}}
"""
"""`return` alone would answer before the body had come, which no model's server does."""
SWITCHYARD = """
schema_version = 1
llm_clients.mock = {{format = "openai_chat", base_url = "{backend}/v1"}}
targets.capable = {{id = "large", llm_client = "mock"}}
targets.efficient = {{id = "m", llm_client = "mock"}}
[routes.auto]
id = "auto"
type = "stage_router"
capable_target = "capable"
efficient_target = "efficient"
picker = "efficient_first"
confidence_threshold = 0.5
"""


class Gateway(NamedTuple):
    port: int
    process: psutil.Process

    def cpu_s(self) -> float:
        """From each process's own CPU clock, which is far finer than the ticks in /proc."""
        family = self.process, *self.process.children(recursive=True)
        return sum(time.clock_gettime(~each.pid << 3 | 2) for each in family)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def _running(command: Sequence[Any], folder: Path, port: int, **env: str) -> Iterator[Gateway]:
    env |= {"HOME": str(folder), "PATH": "/usr/sbin:/usr/bin:/bin"}
    words = list(map(str, command))
    with subprocess.Popen(words, cwd=folder, env=env, stdout=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield Gateway(port, psutil.Process(process.pid))
        finally:
            for each in psutil.Process(process.pid).children(recursive=True):
                each.kill()
            process.kill()


def nginx(folder: Path) -> Any:
    port = free_port()
    (folder / "nginx.conf").write_text(NGINX.format(port=port, reply=json.dumps(REPLY)))
    return _running(["nginx", "-e", "stderr", "-p", folder, "-c", "nginx.conf"], folder, port)


@contextmanager
def turnout(folder: Path, backend: str, rules: int) -> Iterator[Gateway]:
    """With any private rules, the target is hosted too, so that secrets are masked."""
    target = {"url": backend, "model": "m", "apis": ["chat"], "context": 4_000_000}
    target |= {"hosted": rules > 0, "price": {"input": 1, "output": 2}}
    policy = {
        "default": "mock",
        "reads": "latest",
        "long_requests": "read",
        "rules": [
            {"when": {"contains": f"PROJECT-{n}X"}, "class": "private"} for n in range(rules)
        ],
        "classes": {"code": {"device": "mock", "escalate_to": "other"}}
        | ({"private": {"device": "other", "only": True}} if rules else {}),
        "targets": {"mock": target, "other": {"url": backend}},
    }
    (folder := folder / f"turnout-{free_port()}").mkdir()
    (folder / "policy.json").write_text(json.dumps(policy))
    with serve(folder / "policy.json") as (url, process):
        yield Gateway(int(url.rpartition(":")[2]), process)


def switchyard(folder: Path, backend: str, programs: Path) -> Any:
    (config := folder / f"routes-{(port := free_port())}.toml").write_text(
        SWITCHYARD.format(backend=backend)
    )
    program = "import signal, sys, switchyard_rust.server as s"
    program += "; server = s.Server(sys.argv[1], int(sys.argv[2])); signal.pause()"
    return _running(
        [programs / "python", "-c", program, config, port], folder, port, RUST_LOG="off"
    )


def vllm_router(folder: Path, backend: str, programs: Path) -> Any:
    flags = ["--host", "127.0.0.1", "--port", port := free_port(), "--worker-urls", backend]
    flags += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
    flags += ["--policy", "round_robin", "--log-level", "error"]
    return _running([programs / "vllm-router", *flags], folder, port)


def litellm(folder: Path, backend: str, programs: Path) -> Any:
    """As its guide to production has it, with its Rust core on and Granian as its server."""
    model = {"model": "hosted_vllm/m", "api_base": f"{backend}/v1", "api_key": "dummy"}
    config = {"model_list": [{"model_name": "auto", "litellm_params": model}]}
    (folder / "litellm.yaml").write_text(json.dumps(config))
    flags = ["--config", "litellm.yaml", "--host", "127.0.0.1", "--port", port := free_port()]
    env = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOG": "ERROR", "LITELLM_RUST": "1"}
    env |= {"LITELLM_MODE": "PRODUCTION", "LITELLM_MASTER_KEY": KEY, "LITELLM_TELEMETRY": "False"}
    return _running([programs / "litellm", *flags, "--run_granian"], folder, port, **env)
