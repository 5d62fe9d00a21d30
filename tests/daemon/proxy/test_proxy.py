"""The routing proxy, with the real OpenAI and Anthropic clients and fake backends."""

import http.client
import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import psutil
import pytest
from fake_backend import Backend, free_port
from harness import SUPPORT, Server, call, chat, eventually, fake, gone, refused, target
from hypothesis import given
from hypothesis import strategies as st

from turnout.daemon.proxy.splice import splice

CHAT = "/v1/chat/completions"
ROWS = {"code": {"device": ["coder", "small"]}, "short": {"device": "small"}}


@pytest.fixture
def backends():
    with Backend("coder") as coder, Backend("small") as small, Backend("general") as general:
        yield {backend.name: backend for backend in (coder, small, general)}


@pytest.fixture
def serve(backends, policy):
    def start(classes=ROWS, **changes):
        targets = {name: {"url": backend.url} for name, backend in backends.items()}
        targets["coder"] |= {
            "url": backends["coder"].url + "/v1/",
            "model": "big",
            "api_key_env": "CODER_KEY",
        }
        flags = policy(default="general", classes=classes, targets=targets | changes)
        return Server(*fake(), *flags, env={"CODER_KEY": "theirs"})

    return start


def test_openais_and_anthropics_clients_streamed_and_not(serve):
    with serve() as server:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="k", max_retries=0)
        raw = client.chat.completions.with_raw_response.create(**chat("code"))
        assert raw.headers["X-1bit-Route"] == "code 1.00 coder"
        assert raw.parse().choices[0].message.content == "coder.."
        stream = client.chat.completions.create(**chat("prose"), stream=True)
        assert [chunk.choices[0].delta.content for chunk in stream] == ["general", ".", "."]
        assert client.completions.create(model="auto", prompt="short").choices[0].text == "small.."
        assert client.responses.create(model="auto", input="code").output_text == "coder.."
        assert [model.id for model in client.models.list()] == ["auto", "general", "coder", "small"]

        client = anthropic.Anthropic(base_url=server.url, api_key="k", max_retries=0)
        assert client.messages.create(**chat("code"), max_tokens=9).content[0].text == "coder.."
        with client.messages.stream(**chat("short"), max_tokens=9) as stream:
            assert "".join(stream.text_stream) == "small.."


def test_the_body_is_unchanged_but_for_the_model_and_the_clients_key_stays_behind(serve, backends):
    mine = {
        "Authorization": "Bearer mine",
        "x-api-key": "mine",
        "Cookie": "mine",
        "anthropic-version": "1",
    }
    bodies = [
        b'{"model":"auto","prompt":"%s \\ud83d\\u00e9","top_p":1.50}' % word
        for word in (b"code", b"prose")
    ]
    with serve() as server:
        for body in bodies:
            call(server, "/v1/messages?beta=true&key=mine", body, mine)
    (path, keyed, renamed), (_, plain, same) = (
        backends["coder"].seen[0],
        backends["general"].seen[0],
    )
    assert (path, renamed, same) == (
        "/v1/messages?beta=true",
        bodies[0].replace(b"auto", b"big"),
        bodies[1],
    )
    assert (keyed["authorization"], keyed["x-api-key"], plain["anthropic-version"]) == (
        "Bearer theirs",
        "theirs",
        "1",
    )
    assert "mine" not in str([keyed, plain])


def test_each_decision_is_logged_once_without_the_text(serve):
    with serve() as server:
        for opening in ("code secret", "secret " * 200):
            for turns in (1, 3):
                call(server, CHAT, chat(*[opening, "ok", "more"][:turns]))
    assert server.log.count("route: ") == 2 and "secret" not in server.log


def test_a_named_target_is_obeyed_unless_an_only_row_forbids_it(serve, backends):
    with serve(ROWS | {"code": {"device": "coder", "only": True}}) as server:
        assert [
            target(call(server, CHAT, chat(text, model="general"))) for text in ("short", "code")
        ] == ["general", "coder"]
        backends["coder"].status = 503
        down = call(server, CHAT, chat("code"))
        assert down.status == 503 and "coder says no" in down.text
        assert call(server, CHAT, chat("code !nan", model="general")).status == 503
    assert len(backends["general"].seen) == 1 and not backends["small"].seen


def test_replies_are_not_buffered_and_a_client_that_leaves_cancels_the_call(serve, backends):
    backend, heard = backends["coder"], threading.Event()
    backend.dots, backend.between_events = 10_000, lambda: (heard.wait(60), time.sleep(0.01))
    with serve() as server:
        connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=20)
        connection.request("POST", CHAT, json.dumps(chat("code", stream=True)))
        with connection.getresponse() as reply:
            assert b"coder" in reply.readline()  # while the backend has sent nothing else
        connection.close()
        heard.set()
        eventually(lambda: backend.cut_off)


def test_a_reply_that_breaks_off_does_not_look_whole(serve, backends):
    backends["coder"].between_events = lambda: 1 / 0
    with serve() as server, pytest.raises(http.client.IncompleteRead):
        call(server, CHAT, chat("code", stream=True))
    assert not backends["small"].seen


@pytest.mark.parametrize("stream", [False, True])
def test_a_previous_response_id_returns_to_its_issuer(serve, stream):
    with serve() as server:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="k", max_retries=0)
        first = client.responses.create(model="auto", input="code", stream=stream)
        issued = next(iter(list(first))).response.id if stream else first.id
        reply = call(server, "/v1/responses", {"previous_response_id": issued, "input": "prose"})
        assert reply.headers["X-1bit-Route"] == "code 1.00 coder"


def test_a_command_starts_once_on_first_use_holds_up_nobody_and_stops_with_the_server(
    serve, tmp_path
):
    port = free_port()
    script = (
        f'echo $$ >> {tmp_path}/pids; until [ -e {tmp_path}/go ]; do sleep 0.05; done; exec "$@"'
    )
    command = [
        "sh",
        "-c",
        script,
        "sh",
        sys.executable,
        str(SUPPORT / "fake_backend.py"),
        "lazy",
        str(port),
    ]
    broken = {"url": f"http://127.0.0.1:{free_port()}", "command": "false"}
    with serve(
        coder={"url": f"http://127.0.0.1:{port}", "command": command}, small=broken
    ) as server:
        assert len(psutil.Process(server.process.pid).children()) == 1
        with ThreadPoolExecutor() as threads:
            waiting = [threads.submit(call, server, CHAT, chat("code")) for _ in range(3)]
            eventually((tmp_path / "pids").exists)
            assert target(call(server, CHAT, chat("short"))) == "general"
            (tmp_path / "go").touch()
            assert all("lazy" in future.result().text for future in waiting)
    (pid,) = (tmp_path / "pids").read_text().split()
    assert gone(int(pid)) and "exited with status 1" in server.log


def test_a_missing_key_is_found_at_the_start(policy):
    flags = policy(targets={"a": {"url": "http://127.0.0.1:1", "api_key_env": "NO_SUCH_KEY"}})
    assert "NO_SUCH_KEY" in refused("serve", *fake(), *flags)


VALUES = st.sampled_from(["model", {"model": "x"}, '"model": "}', "\ud83d", "é", 1.5, None, []])


@given(
    st.dictionaries(st.sampled_from(["model", "a", "models", "é"]), VALUES),
    st.sampled_from([None, 1]),
)
def test_splicing_changes_nothing_else(body, indent):
    spliced = b"".join(splice(json.dumps(body, indent=indent).encode(), {"model": 'b"ig'}, ["a"]))
    assert json.loads(spliced) == {k: v for k, v in body.items() if k != "a"} | {"model": 'b"ig'}
    assert b"".join(splice(spliced, {"model": 'b"ig'})) == spliced


def test_splicing_keeps_invalid_utf8():
    spliced = splice(b'{ "a":"\xff", "model" : 1 }', {"model": "m"})
    assert b"".join(spliced) == b'{"a":"\xff","model":"m"}'
