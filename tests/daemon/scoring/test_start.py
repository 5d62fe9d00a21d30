"""The scorer that is started ahead of need, and the scorer inside the process."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from harness import TURNOUT, Daemon, eventually, gone, turnout

from turnout import RequestError, Router, SetupError
from turnout.daemon.scoring import scorer
from turnout.scorers.worker import Worker

QUESTIONS = {"q": {"type": "noul", "instructions": "Is it urgent?"}}
TEXTS = ["Write a Go function to sort.", "Capital of Peru?", "Tell me a long story about a fox."]


def scorer_threads():
    return [thread for thread in threading.enumerate() if thread.name == "scorer"]


def test_the_spare_becomes_the_scorer(tiny):
    with Daemon(tiny / "laya", "--scorers", "cpu") as daemon:
        (scorer,) = psutil.Process(daemon.process.pid).children()
        assert scorer.cmdline()[-1] == "turnout.scorers"
        assert scorer.pid == daemon.ready["scorers"][0]["pid"]
        assert daemon.route("hello")["source"] == "model"


@pytest.mark.parametrize("status", [0, 1], ids=["no model needed", "an error"])
def test_a_spare_that_is_not_wanted_is_gone_when_the_command_returns(status):
    script = (
        "import sys, psutil; from turnout.daemon.cli import main;"
        "status = main(sys.argv[1:]); assert not psutil.Process().children(); sys.exit(10 + status)"
    )
    text = "" if status else "word " * 5000
    command = [sys.executable, "-P", "-c", script, "route", text]
    assert subprocess.run(command).returncode == 10 + status


def test_a_spare_ends_with_a_command_that_is_killed():
    with subprocess.Popen([*TURNOUT, "route", "--request", "-"], stdin=subprocess.PIPE) as route:
        (spare,) = eventually(psutil.Process(route.pid).children)
        route.kill()
    eventually(lambda: gone(spare.pid))


def test_a_scorer_in_the_process_answers_alike_and_leaves_its_host_alone(encoder):
    environment, children = dict(os.environ), psutil.Process().children()
    with Router(scorers="cpu", in_process=True) as inside, ThreadPoolExecutor(3) as threads:
        found = list(threads.map(inside.route, TEXTS))
        assert inside.status()["scorers"][0]["pid"] == os.getpid()
        assert (dict(os.environ), psutil.Process().children()) == (environment, children)
    eventually(lambda: not scorer_threads())
    with Daemon("--scorers", "cpu") as daemon:
        expected = [daemon.route(text)["probabilities"] for text in TEXTS]
    assert [reply["probabilities"] for reply in found] == expected


def test_a_slow_scorer_in_the_process_misses_no_deadline_and_is_not_taken_for_dead(
    tiny, monkeypatch
):
    answer, finish = Worker.answer, threading.Event()

    def slow(worker, jobs, *rest):
        assert not jobs or finish.wait(30)
        return answer(worker, jobs, *rest)

    monkeypatch.setattr(Worker, "answer", slow)
    monkeypatch.setattr(scorer, "SILENT_TICKS", 2)
    with Router(tiny / "laya", scorers="cpu", in_process=True) as router:
        with pytest.raises(RequestError) as raised:
            router.decide("hello", QUESTIONS, deadline_ms=1700)
        finish.set()
        assert raised.value.code == "deadline" and "q" in router.decide("hi", QUESTIONS)["answers"]
        assert router.status()["scorers"][0]["restarts"] == 0


@pytest.mark.parametrize("model", ["default", "laya"], ids=["on the loop", "on its thread"])
def test_a_scorer_that_raises_in_the_process_is_restarted(encoder, tiny, monkeypatch, model):
    with Router(model if model == "default" else tiny / model, in_process=True) as router:

        def fail_once(*_):
            monkeypatch.undo()
            raise MemoryError

        monkeypatch.setattr(Worker, "answer", fail_once)
        assert router.route(TEXTS[0])["source"] == "model"
        assert router.status()["scorers"][0]["restarts"] == 1


def test_a_scorer_in_the_process_says_why_it_cannot_start(tiny, monkeypatch):
    monkeypatch.setenv("TURNOUT_KERNELS", "abacus")
    with pytest.raises(SetupError, match="TURNOUT_KERNELS=abacus"):
        Router(tiny / "laya", scorers="cpu", in_process=True).start()
    eventually(lambda: not scorer_threads())


def test_a_router_in_the_process_works_on_both_sides_of_a_fork(tiny):
    script = """if True:
        import os, sys, turnout
        router = turnout.Router(sys.argv[1], scorers="cpu", in_process=True, threads=2)
        router.start()
        if pid := os.fork():
            assert os.waitpid(pid, 0)[1] == 0
        assert router.route("hello")["source"] == "model"
    """
    subprocess.run([sys.executable, "-P", "-c", script, tiny / "laya"], check=True, timeout=60)


def test_a_start_with_no_file_of_the_users_imports_nothing_to_decode_one(encoder):
    imported = turnout("route", "hi", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert " msgspec" in imported and " charset_normalizer" not in imported


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_empty_policy_gets_one_message(encoder, tmp_path, encoding):
    (policy := tmp_path / "policy.json").write_bytes("".encode(encoding))
    (message,) = turnout("route", "--route-policy", policy, "hi").stderr.splitlines()
    assert "the file is empty" in message
