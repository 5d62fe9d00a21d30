"""The core's limits of time and size, reached with real scorers and a clock that tests move."""

import asyncio
import json
import os
import resource
import signal
from contextlib import asynccontextmanager

import pytest
from cases import TEAM
from clocks import ManualClock, until
from harness import Daemon, eventually, fake, gone

from turnout import RequestError, SetupError
from turnout.daemon.core.admission import MAX_BYTES, MAX_JOBS
from turnout.daemon.core.service import Service
from turnout.daemon.scoring.scorer import TICK_S
from turnout.daemon.scoring.supervisor import STUCK_ROUTE_S
from turnout.daemon.settings import Settings

TYPED = {"questions": {"q": {"type": "noul"}}}


def service_with(*scorers, **options):
    commands = [fake(*scorer.split())[1] for scorer in scorers or ["fake"]]
    return Service(Settings.load(scorer_command=commands, **options), clock=ManualClock())


@asynccontextmanager
async def running(*scorers, **options):
    service = service_with(*scorers, **options)
    await service.start()
    try:
        yield service
    finally:
        await service.close()


def submit(service, message, can_wait=False):
    return asyncio.create_task(service.ask(message, service.admission.admit(can_wait=can_wait)))


async def settle():
    """Lets every task that can run do so."""
    for _ in range(5):
        await asyncio.sleep(0)


def done(tasks):
    return sum(task.done() for task in tasks)


def scorer(service):
    return service.status()["scorers"][0]


async def pass_while_alive(service, seconds):
    """The scorer's signs of life arrive between ticks, as they would in real time."""
    (child,) = service.supervisor._scorers
    for _ in range(round(seconds / TICK_S)):
        await until(lambda: not child._silence or child.state != "ready")
        service.clock.advance(TICK_S)


async def test_three_bad_answers_in_a_row_restart_a_scorer_and_two_do_not():
    async with running() as service:
        for text in ("1 !nan", "2 !sum", "code", "3 !classes", "4 !nan"):
            await service.ask({"state": text})
        assert scorer(service)["state"] == "ready"
        await service.ask({"state": "5 !nan"})
        await until(lambda: scorer(service)["restarts"] == 1, service.clock)


async def test_a_scorer_that_is_alive_but_keeps_a_route_is_killed():
    async with running(deadline_ms=1e6) as service:
        pid = scorer(service)["pid"]
        submit(service, {"state": "!hold"})
        await asyncio.sleep(0)
        await pass_while_alive(service, STUCK_ROUTE_S)
        assert scorer(service)["state"] == "ready"
        await pass_while_alive(service, TICK_S)
        await until(lambda: gone(pid))


async def test_a_stopped_scorer_is_replaced_even_when_idle():
    async with running() as service:
        os.kill(pid := scorer(service)["pid"], signal.SIGSTOP)
        service.clock.advance(4)
        await until(lambda: scorer(service)["restarts"] == 1, service.clock)
        assert gone(pid) and "no sign of life" in scorer(service)["reason"]
        assert (await service.ask({"state": "code"}))["source"] == "model"


async def test_a_scorer_that_never_gets_ready_is_given_up():
    service = service_with("slow mute")
    starting = asyncio.create_task(service.start())
    await asyncio.sleep(0)
    service.clock.advance(16)
    with pytest.raises(SetupError, match="slow: it was not ready"):
        await starting


async def test_a_device_that_cannot_boot_is_tried_again_later(tmp_path):
    async with running(f"card needs={tmp_path}/card", "spare") as service:
        assert (scorer(service)["state"], scorer(service)["reason"]) == (
            "retired",
            "the card is unplugged",
        )
        assert (await service.ask({"state": "code 1"}))["scorer"] == "spare"
        (tmp_path / "card").touch()
        service.clock.advance(10)
        await until(lambda: scorer(service)["state"] == "ready")
        assert (await service.ask({"state": "code 2"}))["scorer"] == "card"


async def test_the_queue_and_the_bytes_held_are_bounded():
    async with running("fake hang") as service:
        waiting = [submit(service, {"state": str(n)}) for n in range(MAX_JOBS)]
        assert "queue is full" in (await submit(service, {"state": "one more"}))["reason"]
        assert not done(waiting)
        assert (await submit(service, {"state": "x"} | TYPED))["code"] == "unavailable"
        with pytest.raises(RequestError, match="too many large"):
            service.admission.admit(MAX_BYTES)


async def test_when_nothing_is_answered_lines_are_no_longer_held_back():
    async with running("fake hang", deadline_ms=1000) as service:
        waiting = [submit(service, {"state": str(n)}, can_wait=True) for n in range(100)]
        for expected in (0, 8, 100):
            await settle()
            assert done(waiting) == expected
            service.clock.advance(1)
        assert all(task.result()["source"] == "fallback" for task in waiting)


async def test_a_request_that_is_cancelled_gives_back_its_slot():
    async with running("fake hang") as service:
        waiting = [submit(service, {"state": str(n)}, can_wait=True) for n in range(20)]
        await settle()
        waiting[0].cancel()
        await asyncio.sleep(0)  # the ninth has now been granted a slot, but has not yet run
        for task in waiting:
            task.cancel()
        await settle()
        assert (service.admission.queue_depth, service.admission.bytes_held) == (0, 0)


async def test_a_stall_that_ends_costs_only_the_lines_that_it_outlasted():
    async with running(deadline_ms=100) as service:
        os.kill(pid := scorer(service)["pid"], signal.SIGSTOP)
        texts = [f"{n} {'word ' * 150}" for n in range(28)]  # two to a batch
        sources = []

        def answered(task):
            sources.append(task.result()["source"])
            if sources[-1] == "model":
                asyncio.get_running_loop().call_soon(service.clock.advance, 0.01)

        for text in texts:
            submit(service, {"state": text}, can_wait=True).add_done_callback(answered)
        await settle()
        service.clock.advance(0.1)
        await settle()
        os.kill(pid, signal.SIGCONT)
        await until(lambda: len(sources) == len(texts))
        assert sources == ["fallback"] * 8 + ["model"] * 20


async def test_routes_do_not_queue_behind_typed_questions():
    async with running("fake delay=0.01") as service:
        typed = [submit(service, {"state": "x" * 4000} | TYPED) for _ in range(50)]
        await typed[0]
        await service.ask({"state": "code"})
        assert done(typed) < 25


async def test_expired_work_that_a_scorer_cannot_drop_costs_a_restart_and_not_the_routes():
    async with running() as service:
        typed = submit(service, {"state": "!hold", "deadline_ms": 100} | TYPED)
        await asyncio.sleep(0)
        await pass_while_alive(service, 2)
        assert (await typed)["code"] == "deadline" and scorer(service)["state"] == "ready"
        route = submit(service, {"state": "code"})
        await settle()
        await pass_while_alive(service, TICK_S)
        await until(route.done, service.clock)
        assert route.result()["source"] == "model"


def test_a_real_scorer_answers_routes_during_typed_work_and_drops_it_when_it_expires(
    tiny, tmp_path
):
    """Its trace shows which jobs ran to their end."""
    many = {"state": "word " * 300, "questions": {f"q{n}": TEAM for n in range(12)}}
    env = {"TURNOUT_KERNELS": "numpy", "TURNOUT_TRACE_DIR": str(tmp_path)}
    with Daemon("--model", tiny / "laya", "--allow-truncation", "--threads", 1, env=env) as daemon:
        daemon.send(many | {"id": "expired", "deadline_ms": 5})
        assert daemon.read()["code"] == "deadline"
        daemon.send(many | {"id": "typed"}, {"state": "hello", "id": "route"})
        assert [daemon.read()["id"] for _ in range(2)] == ["route", "typed"]
        assert not list(tmp_path.glob("job1-*")) and list(tmp_path.glob("job2-*"))


async def test_a_new_question_is_not_answered_from_the_cache(tiny, tmp_path):
    path, classes = tmp_path / "policy.json", []
    path.write_text('{"classes": {}}')
    async with running(model=tiny / "laya", route_policy=path) as service:
        for criteria in (["a", "b"], ["c", "d"]):
            path.write_text(json.dumps({"classes": {}, "question": {"criteria": criteria}}))
            service.reload()
            classes.append((await service.ask({"state": "same"}))["class"])
    assert classes == ["b", "d"]


def test_a_full_disk_is_reported_and_the_log_goes_on_from_a_new_line(tmp_path):
    log, unlimited = tmp_path / "log", resource.RLIM_INFINITY
    log.write_text("{}\n" * 10_000)  # longer than standard error, which the limit also binds
    with Daemon(*fake(), "--log-decisions", log) as daemon:
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (30_020, unlimited))
        daemon.route("code")
        eventually(lambda: daemon.ask({"op": "status"})["unlogged"] == 1)
        eventually(lambda: "cannot write to" in daemon.log)
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
        daemon.route("prose")
    torn, whole = log.read_text().splitlines()[-2:]
    assert len(torn) == 20 and json.loads(whole)["class"] == "prose"
