"""`turnout report`."""

import io
import json

import pytest
from fake_programs import Program
from harness import DATA, Server, call, chat, fake, refused, turnout

from turnout.daemon.tools.reports.traffic import read_requests, summarise


def line(**fields):
    row = {"version": 1, "time": "2026-01-02T03:04:05Z", "path": "/v1/chat/completions"}
    row |= {"class": "code", "target": "a", "status": 200, "complete": True}
    return json.dumps(row | fields, ensure_ascii=False) + "\n"


def summary_of(data):
    return summarise(read_requests(io.BufferedReader(io.BytesIO(data)), "log"))


def report(*lines):
    return turnout("report", "-", input="".join(lines)).stdout


def paid(cost=1, default_cost=4, **fields):
    return line(input_tokens=10, output_tokens=5, cost=cost, default_cost=default_cost, **fields)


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


def test_a_released_log_has_the_totals_that_its_release_gave():
    def check(released, now):
        for name, value in released.items():
            if isinstance(value, dict):
                check(value, now[name])
            else:
                assert now[name] == pytest.approx(value), name

    now = turnout("report", "--json", DATA / "formats/requests-v1.jsonl")
    assert not now.stderr
    check(
        json.loads((DATA / "formats/requests-v1-report.json").read_text()), json.loads(now.stdout)
    )


def test_sums_by_key_and_by_conversation():
    lines = [paid(n, key="ci", conversation=f"c{n}", cached_tokens=4) for n in range(1, 13)]
    lines += [paid(100, conversation="c1"), paid(0, masked=3)]
    summary = summary_of("".join(lines).encode())
    assert {name: own.cost for name, own in summary.keys.items()} == {"ci": 78, "(main)": 100}
    assert list(summary.conversations)[:3] == ["c1", "c12", "c11"]
    assert (summary.conversations["c1"].requests, summary.cached_tokens) == (2, 48)
    text = report(*lines)
    assert "and 2 more" in text and "masked in 1 request." in text and "\n  ci " in text


def test_escalations_are_counted_by_reason_and_each_target_is_charged_for_its_reply():
    unusable = [{"target": "b", "failure": "unknown tool", "cost": 0.25}, {"target": "a"}]
    lines = [paid(escalated="repeated call")] * 2
    lines += [paid(escalated="unknown tool", attempts=unusable)]
    lines += [paid(attempts=[{"target": "b", "failure": "refused"}, {"target": "a"}])]
    summary = summary_of("".join(lines).encode())
    assert {name: own.cost for name, own in summary.targets.items()} == {"a": 3.75, "b": 0.25}
    assert (summary.cost, summary.retried, summary.failovers) == (4, 2, 1)
    assert "3 escalated (75.0%): repeated call 2, unknown tool 1." in report(*lines)


@pytest.mark.parametrize(
    ("odd", "said"),
    [
        (paid(cost=None, target="cloud"), '1 request to a target with no "price": cloud.'),
        (paid(default_cost=None), 'The default had no "price"'),
        (line(), "leave out 1 request with no usage"),
    ],
    ids=["unpriced", "unpriced default", "no usage"],
)
def test_no_saving_rests_on_an_unknown_cost(odd, said):
    text = report(paid(cost=0), odd)
    assert said in text and "no saving is given" in text and "% less" not in text


def test_an_estimate_is_called_one():
    text = report(paid(cost=9.6, estimated=True), line(cost=0))
    assert "about 140.0% more" in text and "estimated for 1 request" in text


def test_a_request_with_no_class_is_counted(caplog):
    unclassed = {"class": None, "confidence": None}
    lines = line(**unclassed) + line(**unclassed, source="named") + line(source="stored")
    assert summary_of(lines.encode()).classes.keys() == {"(none)", "(named)", "code"}
    assert not caplog.text


def test_times_are_of_answered_requests():
    lines = [line(first_token_ms=n, total_ms=10 * n) for n in range(100, 0, -1)]
    lines += [line(status=502, total_ms=1e6), line(complete=False, first_token_ms=1e6)] * 9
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
    assert summary_of(whole + b"x" * (3 << 20) + b"\n" + whole).requests == 2


def test_messages(tmp_path):
    def log(text):
        (tmp_path / "log").write_text(text)
        return tmp_path / "log"

    done = turnout("report", log(line(**{"class": "\x1b[2J"}) + line()[:30]))
    assert "line 2" in done.stderr and "1 request," in done.stdout and "\x1b" not in done.stdout
    narrow = turnout("report", log(line(target="größer")), env={"PYTHONIOENCODING": "ascii"})
    assert r"gr\xf6\xdfer" in narrow.stdout
    assert "No request" in turnout("report", log("")).stdout
    assert "line 2: version 2 needs a newer" in refused("report", log(line() + '{"version": 2}'))
    decision = {"version": 1, "time": "", "class": "a", "confidence": 1, "source": "", "device": ""}
    assert "--log-decisions" in refused("report", log(json.dumps(decision)))
    assert "line 2: Expected `int`" in turnout("report", log(line() + line(status="x"))).stderr
    assert "no line is a request" in refused("report", log("text,class\n"))
    assert "No such file" in refused("report", tmp_path / "absent")
