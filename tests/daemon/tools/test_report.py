"""`turnout report`."""

import io
import json
import random

import pytest
from fake_programs import Program
from harness import Server, call, chat, fake, refused, turnout

from turnout.daemon.tools.reports.traffic import read_log, summarise


def line(**fields):
    row = {"version": 1, "time": "2026-01-02T03:04:05Z", "path": "/v1/chat/completions"}
    row |= {"class": "code", "target": "a", "status": 200, "complete": True}
    return json.dumps(row | fields, ensure_ascii=False) + "\n"


def summary_of(data):
    return summarise(read_log(io.BufferedReader(io.BytesIO(data)), "log"))


def test_it_sums_up_what_serve_logged(policy, tmp_path):
    log = tmp_path / "requests.jsonl"
    with Program() as backend:
        price = {"input": 10, "output": 60}  # 0.03 for the mock's 1,200 and 300 tokens
        flags = policy(
            default="cloud",
            rules=[{"when": {"prefix": word}, "class": word} for word in ("short", "prose")],
            classes={"short": {"device": "local"}},
            targets={"local": {"url": backend.url}, "cloud": {"url": backend.url, "price": price}},
        )
        with Server(*flags, *fake(), "--log-requests", log) as server:
            for body in (*[chat("short")] * 3, chat("prose"), b"{"):
                call(server, "/v1/chat/completions", body)

    figures = json.loads(turnout("report", "--json", log).stdout)
    assert (figures["requests"], figures["failed"], figures["input_tokens"]) == (5, 1, 4800)
    assert {name: own["share"] for name, own in figures["targets"].items()} == {
        "local": 0.6,
        "cloud": 0.2,
        "(none)": 0.2,
    }
    assert figures["classes"]["short"]["default_cost"] == pytest.approx(0.09)
    text = turnout("report", "-", input=log.read_text()).stdout
    assert "Cost 0.0300, against 0.1200 for the same tokens on the default: 75.0% less" in text
    assert any(row.split()[:4] == ["short", "3", "60.0%", "0"] for row in text.splitlines())


def test_times_are_of_answered_requests():
    lines = [line(first_token_ms=n, total_ms=10 * n) for n in range(1, 101)]
    lines += [line(status=502, total_ms=1e6), line(complete=False, first_token_ms=1e6)] * 9
    random.Random(0).shuffle(lines)
    summary = summary_of("".join(lines).encode())
    assert (summary.first_token_ms.p50, summary.total_ms.p95) == (50, 950)
    assert (summary.failed, summary.uncounted) == (18, 100)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_log_saved_by_other_programs(encoding):
    text = line(target="größer", cost=1) + "\n" + line(text="a\u2028b")
    assert summary_of(text.replace("\n", "\r\n").encode(encoding)) == summary_of(text.encode())


def test_a_tear_anywhere_costs_only_its_line():
    whole = line(text="größer").encode()
    for cut in range(1, len(whole) - 1):
        assert summary_of(whole + whole[:cut] + b"\n" + whole + whole[:cut]).requests == 2
    assert summary_of(whole + b"x" * (3 << 20) + whole + whole).requests == 2


def test_messages(tmp_path):
    def log(text):
        (tmp_path / "log").write_text(text)
        return tmp_path / "log"

    done = turnout("report", log(line(**{"class": "\x1b[2J"}) + line()[:30]))
    assert "line 2" in done.stderr and "1 request," in done.stdout and "\x1b" not in done.stdout
    narrow = turnout("report", log(line(target="größer")), env={"PYTHONIOENCODING": "ascii"})
    assert r"gr\xf6\xdfer" in narrow.stdout
    assert "No request" in turnout("report", log("")).stdout
    assert "line 2: version 2 is newer" in refused("report", log(line() + '{"version": 2}'))
    decision = {"version": 1, "time": "", "class": "a", "confidence": 1, "source": "", "device": ""}
    assert "--log-decisions" in refused("report", log(json.dumps(decision)))
    assert "no line is a request" in refused("report", log("text,class\n"))
    assert "No such file" in refused("report", tmp_path / "absent")
