"""Whatever a scorer does, each line gets one reply, and it is its own."""

import subprocess
import sys

import pytest
from harness import ROOT, Daemon, eventually, fake, gone, refused

from turnout.daemon.system.restarts import BUDGET, LONGEST_RETIREMENT_S, Restarts

LONG_DEADLINE = "--deadline-ms", 60_000
ADD_ON = """
import ctypes
from turnout.kernels.reference import Interpreter

def load(start, end):
    layers = Interpreter([end], given=[start])

    def run(tokens, hidden):
        print("junk from Python", flush=True)
        ctypes.CDLL(None).write(1, b'{"id": 1, "error": "junk from C"}\\n', 34)
        return None if len(tokens.ids) > 12 else layers(tokens, hidden)[0]

    return run
"""


def numbered(count):
    return [{"state": f"code {n}"} for n in range(count)]


def numbers(replies):
    return [round(reply["probabilities"]["short"] * 10_000) for reply in replies]


@pytest.mark.parametrize("fault", ["crash", "hang"])
def test_work_in_flight_waits_for_the_restart(tmp_path, fault):
    with Daemon(*fake("only", fault, f"once={tmp_path}/x"), *LONG_DEADLINE) as daemon:
        assert numbers(daemon.ask_all(numbered(20))) == list(range(20))
        assert daemon.scorers()[0]["restarts"] == 1 and gone(daemon.ready["scorers"][0]["pid"])
        assert daemon.finish() == []


@pytest.mark.parametrize("fault", ["crash", "hang", "nan", "classes", "sum", "decline"])
def test_work_moves_to_the_next_scorer(fault):
    with Daemon(*fake("best", fault), *fake("next"), *LONG_DEADLINE) as daemon:
        reply = daemon.route("prose")
        assert (reply["class"], reply["scorer"]) == ("prose", "next")


def test_a_bad_answer_from_the_only_scorer_is_a_fallback_that_is_not_cached(tmp_path):
    with Daemon(*fake("only", f"once={tmp_path}/x")) as daemon:
        first, second = daemon.route("code !nan"), daemon.route("code !nan")
    assert (first["class"], first["confidence"], first["device"]) == ("unknown", 0, "gpu")
    assert "malformed" in first["reason"] and second["source"] == "model"


def test_junk_and_repeats_change_nothing_and_the_log_is_bounded():
    with Daemon(*fake("noisy", "junk", "twice")) as daemon:
        assert numbers(daemon.ask_all(numbered(5))) == list(range(5))
        assert daemon.finish() == []
    assert 0 < daemon.log.count("noisy: ") < 300


def test_a_late_answer_is_cached_and_a_long_request_is_no_hang():
    with Daemon(*fake(), *LONG_DEADLINE) as daemon:
        late = daemon.route("code 1 !long", deadline_ms=50)
        typed = daemon.ask({"state": "x", "questions": {"q": {"type": "noul"}}, "deadline_ms": 50})
        assert "deadline of 50 ms" in late["reason"] and typed["code"] == "deadline"
        assert numbers([daemon.route("code 2")]) == [2]
        assert daemon.route("code 1 !long", deadline_ms=50)["source"] == "cache"
        assert daemon.scorers()[0]["restarts"] == 0


def test_a_poisonous_request_fails_alone_and_is_not_tried_again():
    with Daemon(*fake(), *LONG_DEADLINE) as daemon:
        poison, *rest = daemon.ask_all([{"state": "!crash"}, *numbered(7)])
        assert "crashed" in poison["reason"] and numbers(rest) == list(range(7))
        restarts = daemon.scorers()[0]["restarts"]
        assert daemon.route("!crash")["source"] == "fallback"
        assert daemon.scorers()[0]["restarts"] == restarts <= 3
    assert "out of cheese" in daemon.log


def test_with_an_only_row_a_fault_is_an_error(policy):
    with Daemon(*fake(), *policy(classes={"code": {"device": "local", "only": True}})) as daemon:
        assert daemon.route("code !nan")["code"] == "unavailable"
        assert daemon.route("")["source"] == "fallback"


def test_a_hopeless_scorer_is_retired_and_the_daemon_keeps_answering():
    with Daemon(*fake("flaky", "crash"), *LONG_DEADLINE) as daemon:
        assert {daemon.route(f"code {n}")["source"] for n in range(BUDGET)} == {"fallback"}
        status = daemon.ask({"op": "status"})
        assert (status["ready"], status["scorers"][0]["state"]) == (False, "retired")
        assert "out of cheese" in daemon.route("prose")["reason"]


def test_if_none_can_start_it_exits_with_each_reason(tmp_path):
    missing = "--scorer-command", "c=/no/such/program"
    message = refused("daemon", *fake("a", f"needs={tmp_path}/x"), *missing)
    assert "a: the card is unplugged" in message
    assert "c: it exited with status 1: cannot run /no/such/program" in message


def test_a_scorer_that_never_gets_ready_does_not_hold_up_another():
    with Daemon(*fake("slow", "mute"), *fake("quick")) as daemon:
        assert daemon.route("code")["scorer"] == "quick"


def test_back_off_grows_to_retirement_and_is_forgiven_by_work():
    restarts = Restarts()
    waits, retired = zip(*(restarts.failed(ever_ready=True) for _ in range(5000)), strict=True)
    assert list(waits) == sorted(waits) and (waits[0], waits[-1]) == (0, LONGEST_RETIREMENT_S)
    assert retired.index(True) == BUDGET - 1
    restarts.worked()
    assert restarts.failed(ever_ready=True) == (0, False) and Restarts().failed(ever_ready=False)[1]


def test_one_rank_shares_the_load_and_identical_openings_are_scored_once(tmp_path):
    behaviour = "delay=0.005", f"log={tmp_path}/log"
    with Daemon(*fake("a:0", *behaviour), *fake("a:1", *behaviour), *fake("b")) as daemon:
        replies = daemon.ask_all([request for request in numbered(40) for _ in range(3)])
        first, second, spare = (scorer["answered"] for scorer in daemon.scorers())
    assert min(first, second) > 5 and spare == 0
    assert [r["source"] for r in replies] == ["model", "cache", "cache"] * 40
    assert len((tmp_path / "log").read_text().splitlines()) == 40


def test_the_npu_stub_with_no_add_on(encoder):
    assert "turnout.npu" in refused("route", "hello", "--scorers", "npu")
    with Daemon("--scorers", "npu,cpu") as daemon:
        assert daemon.route("hello")["scorer"] == "cpu"
    assert daemon.log.count("warning") == 1


def test_an_npu_add_on_runs_the_layers_and_may_decline(encoder, tmp_path):
    (tmp_path / "addon.py").write_text(ADD_ON)
    (info := tmp_path / "addon-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: addon\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[turnout.npu]\nfake = addon:load\n")
    with Daemon("--scorers", "npu,cpu", env={"PYTHONPATH": str(tmp_path)}) as daemon:
        eventually(lambda: daemon.scorers()[0]["state"] == "ready")
        brief = daemon.route("Write a Python function to sort.")
        long = daemon.route(
            "Write a long story about a dog who walks all the way home from the sea."
        )
    assert [(r["class"], r["scorer"]) for r in (brief, long)] == [("code", "npu"), ("prose", "cpu")]


def test_the_stress_script_in_its_short_form(encoder):
    done = subprocess.run(
        [sys.executable, ROOT / "scripts/stress.py", "--short"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
