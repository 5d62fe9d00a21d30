"""Runs the whole loop of docs/guides/evidence.md on two real models behind llama-server.

    evidence.py SmolLM2-135M-Instruct.gguf SmolLM2-1.7B-Instruct.gguf --keep FOLDER

`eval` proposes rows from half of the questions, and every figure comes from the other half. Each
model's price is its number of parameters, so cost is compute. With --keep, a second run reuses
the replies.
"""

import argparse
import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener

import results

QUESTIONS = Path(__file__).parents[1] / "classifier/checks/questions.jsonl"
OUTPUT_TOKENS, PARALLEL = 96, 16
TEMPLATE = (
    "<|im_start|>system\nGive only the answer, in a few words.<|im_end|>\n"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n"
)
"""The servers ask for brevity themselves, so that the router sees each question unchanged."""


def turnout(*arguments: object, check: bool = True) -> str:
    command = [sys.executable, "-P", "-m", "turnout", *map(str, arguments)]
    return subprocess.run(command, check=check, stdout=subprocess.PIPE, text=True).stdout


@contextmanager
def llama_server(model: Path, folder: Path) -> Iterator[tuple[str, int]]:
    """Yields its address, and the model's number of parameters."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = f"--port {port} -c {512 * PARALLEL} -np {PARALLEL} -cram 0 -fa off -t 1 --temp 0"
    command = ["llama-server", "-m", str(model), "-a", model.stem, *flags.split()]
    command += ["--jinja", "--chat-template", TEMPLATE]
    url, opener = f"http://127.0.0.1:{port}", build_opener(ProxyHandler({}))
    with (
        (folder / f"{model.stem}.log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as server,
    ):
        try:
            while True:
                try:
                    opener.open(f"{url}/health")
                    break
                except OSError:
                    if server.poll() is not None:
                        sys.exit(Path(log.name).read_text())
                    time.sleep(0.5)
            yield url, json.load(opener.open(f"{url}/v1/models"))["data"][0]["meta"]["n_params"]
        finally:
            server.terminate()


def collect(models: list[Path], folder: Path) -> dict[str, int]:
    """Writes `init`'s policy and the outcomes. Returns each target's number of parameters."""
    policy = folder / "policy.json"
    policy.unlink(missing_ok=True)
    with ExitStack() as servers:
        sizes = dict(servers.enter_context(llama_server(model, folder)) for model in models)
        turnout("init", *sizes, "--out", policy)
        flags = "--route-policy", policy, "--out", folder / "outcomes.jsonl", "--timeout", 1800
        # It exits with 1 if a reply is cut off, which leaves that score missing.
        limit = "--output-tokens", OUTPUT_TOKENS, "--parallel", PARALLEL
        print(turnout("measure", "--outcomes", QUESTIONS, *flags, *limit, check=False))
    targets = json.loads(policy.read_text())["targets"]
    return {name: sizes[target["url"].removesuffix("/v1")] for name, target in targets.items()}


def shown(estimate: dict[str, Any]) -> str:
    return "{:.1%} ({:.1%} to {:.1%})".format(estimate["value"], *estimate["interval"])


def compare(sizes: dict[str, int], folder: Path) -> list[dict[str, results.Cell]]:
    lines = []
    for row in map(json.loads, (folder / "outcomes.jsonl").read_text().splitlines()):
        # A few words were asked for, so a cut-off reply is wrong. Leaving it out would flatter.
        scores = dict.fromkeys(row.get("cut_off", ()), 0) | row["scores"]
        if scores.keys() != sizes.keys():
            sys.exit("some replies are missing; run this again with the same --keep")
        lines.append(json.dumps(row | {"scores": scores}))
    lines.sort(key=lambda line: json.loads(line)["text"])  # they were saved as they came
    (folder / "first.jsonl").write_text("\n".join(lines[::2]))
    (folder / "second.jsonl").write_text("\n".join(lines[1::2]))
    prices = "--price", ",".join(f"{name}={size / 1e9}" for name, size in sizes.items())
    initial, proposed = folder / "policy.json", folder / "proposed.json"
    flags = "--route-policy", initial, "--out", proposed
    print(turnout("eval", folder / "first.jsonl", *flags, *prices))

    policies, small = {}, min(sizes, key=sizes.__getitem__)
    for name in sorted(sizes, key=sizes.__getitem__):
        policies[f"{name} alone"] = alone = folder / f"{name}.json"
        targets: dict[str, Any] = {target: {} for target in sizes}
        alone.write_text(json.dumps({"default": name, "classes": {}, "targets": targets}))
    rows: list[dict[str, results.Cell]] = []
    for title, policy in (policies | {"`init`'s policy": initial, "Proposed": proposed}).items():
        said = turnout("eval", folder / "second.jsonl", "--route-policy", policy, *prices, "--json")
        found = json.loads(said)["overall"]["current"]
        rows.append(
            {
                "Routing": title,
                "Requests": found["compared"],
                "To the small model": f"{found['shares'].get(small, 0):.0%}",
                "Right": shown(found["quality"]),
                "Quality kept": shown(found["quality_kept"]),
                "Compute": shown(found["cost"]),
            }
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs=2, type=Path)
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := args.keep or Path(scratch)).mkdir(exist_ok=True)
        results.record("evidence", compare(collect(args.models, folder), folder))


if __name__ == "__main__":
    main()
