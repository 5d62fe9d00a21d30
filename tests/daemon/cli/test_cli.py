"""`route`, `doctor` and `bench`, and the Python clients."""

import asyncio
import gc
import json
import re
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import fields

import pytest
from harness import chat, eventually, fake, gone, refused, turnout

from turnout import AsyncRouter, RequestError, Router, RouteReply, SetupError, StatusReply
from turnout.daemon.frontends.python.options import RouterOptions
from turnout.daemon.settings import Settings
from turnout.daemon.system.hardware import usable_cores

RUST = "Write a Rust function that sums a slice."
FAKE = {"scorer_command": [fake()[1]]}


def test_route_classifies_with_the_real_model_from_any_folder(encoder, tmp_path):
    done = turnout("route", "--classify", RUST, cwd=tmp_path)
    assert re.fullmatch(r"code 0\.9\d gpu\n", done.stdout)
    assert re.fullmatch(
        r"turnout route: scorer loaded in \d+ ms, decision in [\d.]+ ms\n", done.stderr
    )


def test_route_prints_as_1bit_does():
    assert turnout("route", *fake(), "--state", "-x", "--devices", "npu,hrx,cpu").stdout == "hrx\n"
    assert turnout("route", *fake(), "x\udcff", env={"TURNOUT_DEVICES": "npu"}).stdout == "npu\n"
    reply = json.loads(turnout("route", *fake(), "code", "--classify", "--json").stdout)
    assert {"class", "confidence", "device", "decision_ms"} <= reply.keys()
    assert [turnout(*words).returncode for words in (["rout"], [], ["--help"])] == [2, 2, 0]


def test_a_gated_request_needs_no_model(tmp_path):
    env = {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    assert turnout("route", "--classify", "x" * 1024, env=env).stdout == "long_doc 1.00 gpu\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["x", "--clasify"], "did you mean --classify"),
        ([], "give one of TEXT"),
        (["two", "words"], "quotes"),
        (["--state", ""], "empty"),
        (["x", "--threads", "0"], "--threads: expected a whole number"),
        (["x", "--precision", "int4"], "one of auto"),
        (["x", "--scorers", "cpus"], 'did you mean "cpu"'),
        (["x", "--scorer-command", "oops"], "NAME=COMMAND"),
        (["x", "--model", "defualt"], 'did you mean "default"'),
        (["x", "--laya-model", "/no/such"], "turnout fetch"),
        (["x", "--route-policy", "/no/such"], "cannot read the policy /no/such"),
        (["x", "--route-policy", __file__], "not valid JSON"),
        (["x", "--log-decisions", "/no/such/log"], "cannot write"),
        (["--request", "/no/such"], "/no/such: No such file"),
        (["--request", __file__], "not valid JSON"),
    ],
)
def test_a_mistake_gets_one_clear_message(arguments, message):
    assert message in refused("route", *arguments)


def test_explain_shows_what_was_read_left_out_and_refused(tmp_path, policy):
    body = chat(
        "hi", "Hello", "<system-reminder>x</system-reminder>code 1", system="Be kind.", tools=[{}]
    )
    (tmp_path / "body").write_text(json.dumps(body, indent=1), "utf-16")
    flags = policy(classes={"code": {"device": ["a", "b"]}}, targets={"a": {"tools": False}})
    shown = turnout("route", *fake(), *flags, "--explain", "--request", tmp_path / "body").stdout
    for piece in (
        '"code 1"',
        "system prompt, 8",
        "<system-reminder>, 36",
        "greeting, 2",
        "code 0.9998",
    ):
        assert piece in shown
    assert (
        "a (the class's row): refused, it takes no tools" in shown
        and "b (the class's row): taken" in shown
    )


def test_route_prints_no_control_character(policy):
    text = "code \x9b31m\x1b\x7f\u202e\u2066\u200b\U000e0041"
    shown = "code \\x9b31m\\u001b\\x7f\\u202e\\u2066\\u200b\\U000e0041"
    assert shown in turnout("route", *fake(), "--explain", text).stdout
    line = turnout("route", *fake(), "--explain", "--json", text).stdout
    assert line.strip().isprintable() and json.loads(line)["explain"]["text"] == text
    assert refused("route", *policy(classes={text: 1}), "x").replace("\n", "").isprintable()


def test_a_stray_byte_in_a_request_file_spoils_only_itself(tmp_path):
    (tmp_path / "body").write_bytes(b'{"prompt": "%s\xff"}' % ("é" * 3000).encode())
    assert "éé\ufffd" in turnout("route", "--explain", "--request", tmp_path / "body").stdout


def test_doctor_and_bench(encoder):
    report = turnout("doctor").stdout
    assert "the C extension is built" in report and "cpu: ready" in report
    figures = json.loads(turnout("bench", "-n", 5, "--json", *fake()).stdout)
    assert all(figures[kind]["p50_ms"] > 0 for kind in ("uncached", "cached", "gated"))


@pytest.mark.parametrize(
    ("files", "most"),
    [
        (
            {"sys/fs/cgroup/a/cpu.max": "150000 100000", "sys/fs/cgroup/a/b/cpu.max": "max 100000"},
            1,
        ),
        (
            {
                "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "5000",
                "sys/fs/cgroup/cpu/cpu.cfs_period_us": "10000",
            },
            1,
        ),
        (
            {
                "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1",
                "sys/fs/cgroup/cpu/cpu.cfs_period_us": "10000",
            },
            64,
        ),
    ],
)
def test_threads_respect_a_cgroup_quota(tmp_path, monkeypatch, files, most):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    for name, text in (files | {"proc/self/cgroup": "0::/a/b\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == most


def test_router_is_shared_by_threads_and_cleans_up():
    with Router(devices=["a"], **FAKE) as router, ThreadPoolExecutor(8) as threads:
        replies = threads.map(router.route, [chat(f"code {n} \ud83d") for n in range(50)])
        assert [r["probabilities"]["short"] for r in replies] == [n / 10_000 for n in range(50)]
        with pytest.raises(RequestError, match="not JSON") as caught:
            router.route({"messages": object()})
        assert caught.value.code == "invalid_request"
        pid = router.status()["scorers"][0]["pid"]
    assert gone(pid)
    with pytest.raises(RuntimeError, match="closed"):
        router.route("x")
    with pytest.raises(SetupError, match="no model at"), Router("/no/such"):
        pass


def test_async_router_survives_a_cancelled_call():
    async def main():
        async with AsyncRouter(**FAKE) as router:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(router.route("code !late"), 0.1)
            replies = await asyncio.gather(router.route("prose"), router.route("code"))
            return [reply["class"] for reply in replies], (await router.status())["queue_depth"]

    assert asyncio.run(main()) == (["prose", "code"], 0)


def test_async_router_moves_from_loop_to_loop():
    router = AsyncRouter(**FAKE)
    assert [asyncio.run(router.route(text))["class"] for text in ("code", "prose")] == [
        "code",
        "prose",
    ]
    pid = asyncio.run(router.status())["scorers"][0]["pid"]
    asyncio.run(router.close())
    assert gone(pid)


def test_a_dropped_router_ends_its_scorer():
    pid = Router(**FAKE).status()["scorers"][0]["pid"]
    eventually(lambda: gone(pid))


def test_a_router_that_raised_is_dropped_without_the_collector():
    router = Router(**FAKE)
    gc.disable()
    try:
        with suppress(RequestError):
            router.route("x", devices=[])
        dropped = weakref.ref(router)
        del router
        eventually(lambda: not dropped(), timeout=5)
    finally:
        gc.enable()


async def test_closing_answers_what_was_asked():
    async with AsyncRouter(**FAKE) as router:
        asked = [asyncio.create_task(router.route(chat("word " * 10**6))) for _ in range(4)]
        await asyncio.sleep(0)
    assert [reply["source"] for reply in await asyncio.gather(*asked)] == ["gate"] * 4


def test_router_outlives_the_main_thread():
    script = f"""
import atexit, threading
def ask():
    print(router.route("word " * 10**5)["source"], router.route("code")["class"])
atexit.register(lambda: (ask(), router.close()))
from turnout import Router
router = Router(**{FAKE!r})
threading.Thread(target=lambda: (threading.main_thread().join(), ask())).start()
"""
    said = subprocess.check_output([sys.executable, "-P", "-c", script], text=True, timeout=60)
    assert said == "gate code\n" * 2


def test_router_works_on_both_sides_of_a_fork():
    script = f"""
import os, sys
from turnout import Router
with Router(**{FAKE!r}) as router:
    pid = router.status()["scorers"][0]["pid"]
    for word in ("code", None):
        if not os.fork():
            sys.exit(word and router.route(word)["class"] != word)
        assert os.wait()[1] == 0
    assert router.route("prose")["class"] == "prose"
    assert router.status()["scorers"][0]["pid"] == pid
"""
    subprocess.run([sys.executable, "-P", "-c", script], check=True, timeout=120)


def test_the_typed_keywords_and_replies_are_the_real_ones():
    assert {"model", *RouterOptions.__annotations__} == {option.name for option in fields(Settings)}
    with Router(**FAKE) as router:
        for shape, reply in ((RouteReply, router.route("x")), (StatusReply, router.status())):
            assert shape.__required_keys__ <= reply.keys() <= shape.__annotations__.keys()
