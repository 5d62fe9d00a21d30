"""Targets with a `command`: starting, swapping, reloading and stopping real processes."""

import asyncio
import json
import os
import shlex
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager

import psutil
import pytest
from clocks import ManualClock, until
from fake_backend import free_port
from harness import SUPPORT, Server, call, chat, eventually, fake, gone, target

from turnout.daemon.targets.client import Outgoing
from turnout.daemon.targets.failures import Failure
from turnout.daemon.targets.launcher import LINGER_S, SHORTEST_TURN_S
from turnout.daemon.targets.pool import TargetPool
from turnout.router.policy.compiler import compile_policy

CHAT = "/v1/chat/completions"
BACKEND = shlex.join([sys.executable, "-I", "-S", str(SUPPORT / "fake_backend.py")])


def launched(name, script="exec {}", port=None, **keys):
    port = port or free_port()
    command = ["sh", "-c", script.format(f"{BACKEND} {name} {port}")]
    return {"url": f"http://127.0.0.1:{port}", "command": command} | keys


def policy_of(targets):
    return compile_policy(json.dumps({"classes": {}, "targets": targets}).encode(), ["x", "y"])


@asynccontextmanager
async def pool_of(**targets):
    clock = ManualClock()
    pool = TargetPool(policy_of(targets), clock)
    try:
        yield pool, clock
    finally:
        await pool.close()


def ask(pool, name):
    """A task that gives the reply's holder, which keeps the target in use until it is closed."""

    async def send():
        with ExitStack() as stack:
            attempt = stack.enter_context(await pool.acquire(pool.replicas[name]))
            call = await attempt.send(Outgoing(CHAT, [b"{}"]))
            attempt.worked()
            holder = stack.pop_all()
            holder.first = await call.read()
            return holder

    return asyncio.create_task(send())


def states(pool):
    return [status.state for status in pool.status()]


def pid_in(path):
    return int(eventually(lambda: path.exists() and path.read_text().split())[-1])


async def test_a_swap_drains_takes_turns_in_order_and_does_not_thrash():
    group = {name: launched(name, group="gpu") for name in "abc"}
    async with pool_of(**group) as (pool, clock):
        in_flight = await ask(pool, "a")
        c, b, c_again = ask(pool, "c"), ask(pool, "b"), ask(pool, "c")
        (await ask(pool, "a")).close()  # within its turn, it goes ahead of them
        clock.advance(SHORTEST_TURN_S)
        late = ask(pool, "a")
        await until(lambda: pool.status()[0].queued == 1)
        assert states(pool) == ["up", "stopped", "stopped"]

        in_flight.close()
        for reply in await asyncio.gather(c, c_again):
            assert b"c.." in reply.first
            reply.close()
        assert states(pool) == ["stopped", "stopped", "up"] and pool.is_loaded("c")
        clock.advance(LINGER_S)
        (await b).close()
        assert not late.done()
        clock.advance(LINGER_S)
        (await late).close()


async def test_an_idle_target_is_unloaded_and_a_busy_one_is_not():
    async with pool_of(a=launched("a", unload_after_s=300)) as (pool, clock):
        with await ask(pool, "a"):
            clock.advance(1000)
        clock.advance(299)
        assert states(pool) == ["up"]
        clock.advance(1)
        await until(lambda: states(pool) == ["stopped"])
        (await ask(pool, "a")).close()


async def test_a_failing_command_backs_off_and_its_error_has_its_last_lines(tmp_path):
    script = f"echo x >> {tmp_path}/runs; echo loading; echo no such model >&2; exit 3"
    async with pool_of(a=launched("a", script)) as (pool, clock):
        for runs in (1, 2):
            for _ in range(10):
                with pytest.raises(Failure, match=r"status 3: .*no such model"):
                    await ask(pool, "a")
            assert len((tmp_path / "runs").read_text().split()) == runs
            clock.advance(10)


async def test_a_failed_command_hides_its_urls_key_and_a_mended_env_ends_its_rest(caplog):
    caplog.set_level("INFO")
    described = launched("a", "echo GET /health?key=hunter2; exit 1")
    described["url"] += "?key=hunter2"
    async with pool_of(a=described) as (pool, _):
        with pytest.raises(Failure, match=r"GET /health\?key=\.\.\.$"):
            await ask(pool, "a")
        assert pool.cooldown("a") and "a: GET" in caplog.text and "hunter2" not in caplog.text
        pool.reconcile(policy_of({"a": described | {"env": {"GPU": "1"}}}))
        assert not pool.cooldown("a")


async def test_start_s_and_stop_s_are_kept_to(tmp_path):
    stubborn = f"trap '' TERM; echo $$ > {tmp_path}/pid; exec {{}}"
    slow = launched("slow", "sleep 600", start_s=7)
    async with pool_of(slow=slow, a=launched("a", stubborn, stop_s=20)) as (pool, clock):
        waiting = ask(pool, "slow")
        (await ask(pool, "a")).close()
        clock.advance(7)
        with pytest.raises(Failure, match="not ready after 7 s"):
            await waiting
        pool.reconcile(policy_of({}))
        clock.advance(19)
        await asyncio.sleep(0.2)
        pid = pid_in(tmp_path / "pid")
        assert not gone(pid)
        clock.advance(1)
        await until(lambda: gone(pid))


async def test_a_command_that_leaves_nothing_running_is_refused_with_the_cause():
    async with pool_of(a=launched("a", "true")) as (pool, _):
        with pytest.raises(Failure, match="must keep running"):
            await ask(pool, "a")


async def test_a_reload_lets_replies_finish_and_gives_nobody_anothers_answer(tmp_path):
    port = free_port()
    old = launched("old", f"echo $$ > {tmp_path}/pid; exec {{}}", port)
    async with pool_of(old=old) as (pool, _):
        in_flight = await ask(pool, "old")
        pool.reconcile(policy_of({"old": old | {"stop_s": 9}}))
        (await ask(pool, "old")).close()
        pool.reconcile(policy_of({"new": launched("new", port=port), "bare": {"url": old["url"]}}))
        new, bare = ask(pool, "new"), ask(pool, "bare")
        await until(lambda: pool.status()[0].queued)
        await asyncio.sleep(0.1)
        pid = pid_in(tmp_path / "pid")
        assert not gone(pid) and not bare.done()
        in_flight.close()
        assert b"new.." in (await new).first and gone(pid)
        with pytest.raises(Failure, match="cannot connect"):
            await bare


def test_another_program_on_the_port_is_not_taken_for_the_target(proxy, backends):
    a, b, _ = backends
    server = proxy({"mine": launched("mine", port=a.server_port), "b": {"url": b.url}})
    assert target(call(server, CHAT, chat("x"))) == "b" and not a.seen
    eventually(lambda: f"already listening on port {a.server_port}" in server.log)


@pytest.mark.parametrize("script", ["echo $$ >> PIDS; exec {}", "{} & echo $! >> PIDS; sleep 600"])
def test_a_dead_target_is_launched_again_and_its_crash_is_logged(proxy, tmp_path, script):
    name = f"dies{len(script)}"
    server = proxy({name: launched(name, script.replace("PIDS", f"{tmp_path}/pids"))})
    assert call(server, CHAT, chat("x")).status == 200
    os.kill(pid := pid_in(tmp_path / "pids"), signal.SIGKILL)
    eventually(lambda: gone(pid))
    assert call(server, CHAT, chat("x")).status == 200 and pid_in(tmp_path / "pids") != pid
    eventually(lambda: f"target {name} failed" in server.log)


def test_a_request_that_a_dying_target_never_read_waits_for_its_relaunch(proxy, tmp_path):
    described = launched("a", f"echo $$ >> {tmp_path}/pids; exec {{}}")
    server = proxy({"a": described})
    assert call(server, CHAT, chat("x")).status == 200
    first, own = psutil.Process(pid_in(tmp_path / "pids")), psutil.Process(server.process.pid)
    first.suspend()
    with ThreadPoolExecutor() as threads:
        unread = threads.submit(call, server, CHAT, chat("x"))
        eventually(lambda: call(server, "/status").json["targets"][0]["in_flight"])
        port = int(described["url"].rpartition(":")[2])
        eventually(lambda: any(c.raddr and c.raddr.port == port for c in own.net_connections()))
        first.kill()
    assert unread.result().status == 200


def test_a_changed_command_does_not_cut_a_stream(proxy):
    port = free_port()
    server = proxy({"a": launched("old", port=port, env={"FAKE_TOKEN_S": "0.4"})})
    with ThreadPoolExecutor() as threads:
        stream = threads.submit(call, server, CHAT, chat("x", stream=True))
        eventually(lambda: call(server, "/status").json["targets"][0]["first_byte_ms"])
        proxy({"a": launched("new", port=port)})
        assert "new.." in call(server, CHAT, chat("x")).text
    assert stream.result().text.count("data:") == 3


@pytest.mark.parametrize("script", ["{}; true", "setsid {} &"], ids=["shell", "backgrounded"])
def test_a_launchers_children_get_its_env_and_end_even_after_sigkill(policy, tmp_path, script):
    keys = {"env": {"CACHE": "~/cache", "GPU": 1}}
    described = launched("a", f'env > "$0"; {script}', **keys)
    described["command"].append("~/env")
    env = {"HOME": str(tmp_path), "TURNOUT_API_KEY": "sesame"}
    with Server(*fake(), *policy(targets={"a": described}), env=env) as server:
        assert call(server, CHAT, chat("x"), {"x-api-key": "sesame"}).status == 200
        family = psutil.Process(server.process.pid).children(recursive=True)
        assert any("fake_backend" in " ".join(process.cmdline()) for process in family)
        server.process.kill()
        eventually(lambda: all(gone(process.pid) for process in family))
    variables = (tmp_path / "env").read_text()
    assert f"CACHE={tmp_path}/cache\n" in variables and "GPU=1\n" in variables
    assert "sesame" not in variables
