"""The JSON-lines protocol, its standard streams, and how the daemon ends."""

import json
import os
import pty
import signal
import subprocess
import sys
import time

import psutil
import pytest
from harness import TURNOUT, Daemon, chat, eventually, fake, gone, turnout


@pytest.fixture(scope="module")
def daemon():
    with Daemon(*fake()) as running:
        yield running


def test_the_ready_line_and_each_source(daemon):
    assert (
        daemon.ready.items()
        >= {"status": "ready", "ready": True, "protocol": 1, "model": "default"}.items()
    )
    fresh, cached = (
        daemon.route("code 7", id=[None]),
        daemon.ask({"request": chat("code 7", "ok", "more")}),
    )
    assert fresh.pop("decision_ms") > 0 and cached.pop("decision_ms") > 0
    p = {"code": 0.9986, "prose": 0.0007, "short": 0.0007}
    common = {
        "class": "code",
        "confidence": 0.9895,
        "probabilities": p,
        "device": "gpu",
        "scorer": "fake",
    }
    assert (fresh, cached) == (
        common | {"id": [None], "source": "model"},
        common | {"source": "cache"},
    )

    others = daemon.ask_all(
        [{"state": "x" * 1024}, {"request": {"prompt": "a", "suffix": "b"}}, {"state": " "}]
    )
    assert [
        (r["class"], r["confidence"], r["source"], "reason" in r, "scorer" in r) for r in others
    ] == [
        ("long_doc", 1, "gate", False, False),
        ("code", 1, "rule", False, False),
        ("unknown", 0, "fallback", True, False),
    ]


def test_the_cache_holds_the_class_and_not_the_target(daemon):
    assert [daemon.route("prose", devices=d)["device"] for d in (["npu", "hrx"], "cpu", None)] == [
        "hrx",
        "cpu",
        "gpu",
    ]


@pytest.mark.parametrize(
    ("line", "code", "named"),
    [
        (b'{"state": ', "bad_json", "JSON"),
        (b"\0\xff", "bad_json", "JSON"),
        (b'{"state": "x", "id": 1e999}', "bad_json", "range"),
        (b"[1]", "invalid_request", "object"),
        (b'{"state": 1}', "invalid_request", "state"),
        (b'{"request": "x"}', "invalid_request", "request"),
        (b'{"op": "stop"}', "invalid_request", "stop"),
        (b'{"state": "x", "devices": []}', "invalid_request", "devices"),
        (b'{"state": "x", "devices": "a%s"}' % (b"," * 256), "invalid_request", "1 to 256"),
        (b'{"state": "x", "deadline_ms": "1"}', "invalid_request", "deadline_ms"),
        (b'{"text": "x", "preset": "emial"}', "unsupported", 'mean "email"'),
        pytest.param(b"[" * 100_000, "too_large", "128", id="deep"),
        pytest.param(b"[" + b"{}," * 10**7 + b"{}]", "too_large", "250,000 objects", id="many"),
        pytest.param(b"[" + b"1," * 10**7 + b"1]", "too_large", "1,000,000 values", id="flat"),
        pytest.param(b" " * (40 << 20), "too_large", "32 MiB", id="long"),
    ],
)
def test_after_a_bad_line_the_next_is_answered(daemon, line, code, named):
    bad, good = daemon.ask_all([line, {"state": "code"}])
    assert bad["code"] == code and named in bad["error"] and good["class"] == "code"


def test_odd_bytes_neither_split_a_line_nor_fail(daemon):
    texts = [b"\\ud83d", "\u2028\x85".encode(), b"\\u0000", b"\xff\xc3", b"\\r\\n"]
    lines = [b'\xef\xbb\xbf{"state": "code %s.", "explain": true}\r' % text for text in texts]
    daemon.send(b"", b" \r")
    read = [reply["explain"]["text"][5:-1] for reply in daemon.ask_all(lines)]
    assert read == ["\ufffd", "\u2028\x85", "\0", "\ufffd\ufffd", "\r\n"]


def test_a_30_mib_body_is_answered(daemon):
    assert daemon.ask({"request": chat("code", "<task>" * (5 << 20))})["class"] == "code"
    assert daemon.route("<system-reminder>" * (1 << 20) + "</task>")["source"] == "gate"


def test_replies_without_an_id_keep_their_order_and_others_overtake(daemon):
    replies = daemon.ask_all(
        [{"state": "code !late"}, {"state": "x" * 2000}, b"{", {"state": "", "id": 1}]
    )
    assert [r.get("source") or r["code"] for r in replies] == [
        "fallback",
        "model",
        "gate",
        "bad_json",
    ]


def test_a_conversation_that_outgrows_its_target_moves(policy):
    targets = {"small": {"context": 100}, "big": {"context": 1000}}
    with Daemon(*fake(), *policy(classes={"code": {"device": "small"}}, targets=targets)) as daemon:
        turns = [daemon.ask({"request": chat("code", "word " * n)}) for n in (1, 200, 2000)]
    assert [(r["device"], r["source"]) for r in turns[:2]] == [("small", "model"), ("big", "cache")]
    assert turns[2]["code"] == "no_target" and all(
        f"{name}: its context" in turns[2]["error"] for name in targets
    )


def test_reload_and_sighup_take_a_good_policy_and_keep_the_old_one_over_a_bad(policy):
    with Daemon(*fake(), *policy(default="a")) as daemon:
        policy(default="b")
        assert daemon.ask({"op": "reload"}) == {"status": "reloaded"}
        policy(classes={"cod": {}})
        assert "cod" in daemon.ask({"op": "reload"})["error"]
        assert daemon.route("x")["device"] == "b"
        policy(default="c")
        daemon.process.send_signal(signal.SIGHUP)
        eventually(lambda: daemon.route("x")["device"] == "c")
        status = daemon.ask({"op": "status"})
        assert (status["counts"]["model"], status["queue_depth"], status["ready"]) == (1, 0, True)


def test_bulk_input_from_a_file_gets_back_pressure_and_no_fallback(tmp_path):
    (tmp_path / "in").write_text("\n".join(json.dumps({"state": f"code {n}"}) for n in range(300)))
    with (tmp_path / "in").open() as source, (tmp_path / "out").open("w") as sink:
        command = [*TURNOUT, "daemon", *fake("slow", "delay=0.01"), "--deadline-ms", "2000"]
        assert subprocess.run(command, stdin=source, stdout=sink).returncode == 0
    _, *replies = map(json.loads, (tmp_path / "out").read_text().splitlines())
    assert [r["probabilities"]["short"] for r in replies] == [n / 10_000 for n in range(300)]


@pytest.mark.parametrize(("first", "each"), [({"deadline_ms": 1}, {}), ({}, {"deadline_ms": None})])
def test_one_lines_deadline_does_not_end_back_pressure(first, each):
    lines = [{"state": f"code {n}"} | each for n in range(250)]
    with Daemon(*fake("slow", "delay=0.02"), "--deadline-ms", 3000) as daemon:
        replies = daemon.ask_all([{"state": "prose"} | first, *lines])[1:]
    assert {reply["source"] for reply in replies} == {"model"}


def test_a_large_line_keeps_its_turn_and_holds_up_no_line_with_an_id(daemon):
    large = {"request": chat("code", "ok") | {"rows": [{"a": "b" * 20}] * 100_000}}
    replies = daemon.ask_all([large, {"state": "prose"}, {"state": " ", "id": 1}])
    assert [reply["class"] for reply in replies] == ["unknown", "code", "prose"]


def test_standard_input_may_be_empty_or_a_terminal():
    assert json.loads(turnout("route", "--serve", *fake()).stdout)["ready"]
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b'{"state": "prose"}\n\x04')
    assert (
        json.loads(turnout("daemon", *fake(), stdin=terminal).stdout.splitlines()[1])["class"]
        == "prose"
    )
    assert os.get_blocking(terminal)


@pytest.mark.parametrize("redirection", ["<&-", ">&-", "2>&-"])
def test_a_closed_standard_stream_is_no_crash(redirection):
    command = ["sh", "-c", f'exec "$@" </dev/null {redirection}', "sh", *TURNOUT, "daemon", *fake()]
    assert subprocess.run(command).returncode == 0


def test_laya_daemons_text_replaces_the_state_unless_null(daemon):
    assert [daemon.ask({"state": "code", "text": text})["class"] for text in ("prose", None)] == [
        "prose",
        "code",
    ]


def test_a_log_that_nobody_reads_stops_nothing():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*TURNOUT, "daemon", *fake()], **pipes) as process:
        process.stdin.write(b'{"op": "reload"}\n' * 5000 + b'{"state": "code"}\n')
        process.stdin.close()
        assert json.loads(process.stdout.readlines()[-1])["class"] == "code"
    assert process.returncode == 0


def test_sigterm_answers_what_was_read_and_ends_it():
    with Daemon(*fake()) as daemon:
        daemon.send({"state": "!hang", "id": "more than a pipe holds " * 20_000})
        eventually(lambda: daemon.ask({"op": "status", "id": 2})["queue_depth"])
        daemon.process.terminate()
        assert daemon.process.wait(2) == 0
        assert "shutting down" in daemon.read()["reason"] and gone(
            daemon.ready["scorers"][0]["pid"]
        )


def test_with_no_death_signal_a_stopped_scorer_still_ends_with_the_supervisor():
    with Daemon(*fake(), env={"TURNOUT_NO_DEATH_SIGNAL": "1"}) as daemon:
        assert daemon.route("code")["source"] == "model"
        keeper, scorer = psutil.Process(daemon.process.pid).children(recursive=True)
        scorer.suspend()
        daemon.process.kill()
        eventually(lambda: gone(keeper.pid) and gone(scorer.pid))


@pytest.mark.parametrize("victim", ["parent", "supervisor"])
@pytest.mark.parametrize("behaviour", [(), ("mute",)], ids=["ready", "loading"])
def test_nothing_outlives_a_killed_parent_or_supervisor(victim, behaviour):
    script = "import subprocess, sys; subprocess.run(sys.argv[1:])"
    command = [sys.executable, "-c", script, *TURNOUT, "daemon", *fake("fake", *behaviour)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as parent:
        top = psutil.Process(parent.pid)
        eventually(lambda: len(top.children(recursive=True)) == 2)
        time.sleep(0.5)
        supervisor, scorer = top.children(recursive=True)
        scorer.suspend()
        (top if victim == "parent" else supervisor).kill()
        eventually(lambda: gone(supervisor.pid) and gone(scorer.pid), 10)
