"""Secrets and marked text, through a real `serve` in front of a local and a hosted mock."""

import base64
import json
import re
import secrets
import signal
import unicodedata
import zlib
from urllib.parse import quote, unquote

import pytest
from dialects import JSON, REPLIES, REQUESTS, SSE, compact
from fake_backend import Backend
from harness import Server, call, chat, eventually, fake, target, turnout
from hypothesis import given, settings
from hypothesis import strategies as st

from turnout.router.apis import ReplyReader
from turnout.router.privacy.restorer import PLACEHOLDER

CHAT, RESPONSES = "/v1/chat/completions", "/v1/responses"
PATHS = {
    "chat": CHAT,
    "messages": "/v1/messages",
    "responses": RESPONSES,
    "gemini": "/v1beta/models/auto:generateContent",
    "ollama": "/api/chat",
}
MARK = "TRÈS SECRET"
TOKEN, PASSWORD = "ghp" + "_" + secrets.token_hex(18), "Zq" + secrets.token_hex(5) + "/é!"
ENV_FILE = f"DEBUG=1\nGITHUB={TOKEN}\nDB_PASSWORD='{PASSWORD}'\n"
CLOUD_KEY = secrets.token_hex(16)
KEYS = {"CLOUD_KEY": CLOUD_KEY}
PRIVATE = {"when": {"contains": MARK}, "class": "private"}
ROWS = {"private": {"device": "home", "only": True}}


class Provider(Backend):
    """Answers in each request's API. It says `reply(request's text)`, and writes that to a file."""

    def reset(self):
        super().reset()
        self.script, self.reply, self.reasoning = self._answer, lambda sent: "Done.", ""

    def _answer(self, handler):
        path, _, raw = self.seen[-1]
        api = next((api for api in REPLIES if path.startswith(PATHS[api])), None)
        if not api:
            return handler.send_json(200, {"response": "Done.", "done": True})
        said, streamed = self.reply(raw.decode()), json.loads(raw).get("stream") is True
        calls = [("call_1", "write", {"path": said}, "")]
        data = REPLIES[api](self.reasoning, said, calls, streamed)
        data = data.replace(b"resp_1", b"resp_" + secrets.token_hex(8).encode())
        handler.send_whole(200, data, SSE if streamed else JSON)

    @property
    def body(self):
        return self.seen[-1][2].decode()


class Serve(Server):
    def __init__(self, folder):
        self.folder = folder
        logs = [x for kind in ("requests", "decisions") for x in (f"--log-{kind}", folder / kind)]
        super().__init__(
            *fake(),
            *("--route-policy", folder / "policy.json", "--state-file", folder / "state"),
            *(*logs, "--log-text", "--record", folder / "recording", "--record-share", 1),
            env=KEYS,
        )


@pytest.fixture
def providers():
    with Provider("cloud") as cloud, Provider("home") as home:
        yield cloud, home


@pytest.fixture
def cloud(providers):
    return providers[0]


@pytest.fixture
def home(providers):
    return providers[1]


def write_policy(folder, providers, hosted=None, **fields):
    cloud, home = ({"url": provider.url} for provider in providers)
    cloud |= {"hosted": True, "api_key_env": "CLOUD_KEY"} | (hosted or {})
    policy = {"default": "cloud", "rules": [PRIVATE], "classes": ROWS}
    policy["targets"] = {"cloud": cloud, "home": home, "spare": home}
    (folder / "policy.json").write_text(json.dumps(policy | fields))


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("privacy")
    (folder / "policy.json").write_text('{"classes": {}}')
    with Serve(folder) as server:
        yield server


@pytest.fixture
def serve(shared, providers):
    def configure(**fields):
        write_policy(shared.folder, providers, **fields)
        shared.reload()
        return shared

    return configure


def after_reading(api, text, **fields):
    """An agent's request, once a tool has given it this text."""
    turns = [("user", "Set it up.", 0), ("assistant", "", [("call_0", "read", {}, text)])]
    return REQUESTS[api]("Be brief.", turns, ["read", "write"]) | {"model": "auto"} | fields


def placeholders(sent):
    return " and ".join(PLACEHOLDER.findall(sent))


def read(api, reply):
    assert reply.status == 200, reply.text
    reader = ReplyReader(api, reply.headers["Content-Type"].partition(";")[0], keep=True)
    reader.feed(reply.text.encode(), True)
    return reader.reply()


# Secrets


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(
    ("api", "spoken"),
    [
        *zip(REPLIES, REPLIES, strict=True),
        ("chat", "messages"),
        *((a, "chat") for a in [*PATHS][1:]),
    ],
)
def test_a_secret_is_masked_on_its_way_out_and_restored_in_the_reply(
    serve, cloud, api, spoken, streamed
):
    cloud.reply = placeholders
    path, body = PATHS[api], after_reading(api, ENV_FILE, stream=streamed, max_tokens=99)
    if api == "gemini":
        del body["stream"], body["max_tokens"]
        path = path.replace(":g", ":streamG") + "?alt=sse" if streamed else path
    reply = read(api, call(serve(hosted={"apis": [spoken], "model": "m"}), path, body))
    assert TOKEN not in cloud.body and PASSWORD[:12] not in cloud.body and "DEBUG=1" in cloud.body
    assert reply.text == f"{TOKEN} and {PASSWORD}"
    assert json.loads(reply.calls[0].arguments) == {"path": reply.text}


def test_a_masked_conversation_keeps_its_prefix_and_its_signed_reasoning(serve, cloud):
    server, body = serve(), after_reading("messages", ENV_FILE + "#" * 5000)
    call(server, "/v1/messages", body)
    cloud.reply, cloud.reasoning = placeholders, f"I will use {placeholders(cloud.body)}."
    first = json.loads(cloud.body)["messages"]
    said = call(server, "/v1/messages", body).json["content"]
    assert said[0]["thinking"] == cloud.reasoning and TOKEN in said[1]["text"]

    body["messages"] += [{"role": "assistant", "content": said}, *chat("Go on.")["messages"]]
    assert target(call(server, "/v1/messages", body)) == "cloud"
    *earlier, answer, _ = json.loads(cloud.body)["messages"]
    wrote = placeholders(cloud.reasoning)
    assert earlier == first and answer["content"][0] == said[0]
    assert answer["content"][1]["text"] == answer["content"][2]["input"]["path"] == wrote


@pytest.mark.parametrize(("mode", "taker"), [("local", "home"), ("allow", "cloud")])
def test_the_other_modes_send_the_original(serve, cloud, home, mode, taker):
    raw = json.dumps(after_reading("chat", ENV_FILE)).encode()
    assert target(call(serve(secrets=mode), CHAT, raw)) == taker
    assert [seen[2] for seen in cloud.seen + home.seen] == [raw]


def test_a_local_target_gets_the_original_before_and_after_a_hosted_one(serve, cloud, home):
    cloud.script, cloud.status = None, 503
    raw = json.dumps(after_reading("chat", ENV_FILE)).encode()
    assert target(call(serve(default=["cloud", "home"]), CHAT, raw)) == "home"
    assert TOKEN not in cloud.body and home.body == raw.decode()


def test_logs_the_page_and_recordings_hold_no_secret_and_count_them(serve, cloud, home):
    server = serve()
    reply = call(server, CHAT, chat(f"Is this right?\n{ENV_FILE}"))
    for status in (400, 401, 500):  # a local server may quote the request in its error
        home.script = lambda h, status=status: h.send_json(status, {"error": f"bad: {TOKEN}"})
        call(server, CHAT, chat(f"Try {TOKEN}", model="home"))
    home.script = lambda h: h.send_json(500, {"error": f"what is {PASSWORD}"})
    call(server, CHAT, chat(ENV_FILE, model="home"))
    call(server, "/v1/embeddings", {"model": TOKEN, "input": "Hi."})
    last = call(server, CHAT, chat("The last request.")).headers["X-Turnout-Request-Id"]

    files = [server.folder / name for name in ("requests", "decisions", "recording")]
    eventually(lambda: all("The last request." in file.read_text() for file in files))
    kept = [file.read_text() for file in files] + [call(server, "/ui/data").text]
    assert all("MASKED_SECRET_" in text for text in kept) and last in kept[0]
    kept += [server.log, call(server, "/metrics").text]
    kept += [file.read_text("latin-1") for file in server.folder.glob("state*")]
    assert not [text for text in kept if TOKEN in text or PASSWORD[:12] in text]
    (line,) = (x for x in kept[0].splitlines() if reply.headers["X-Turnout-Request-Id"] in x)
    assert json.loads(line)["masked"] == 2


def test_a_stored_conversation_has_its_secrets_restored_on_later_turns(serve, cloud):
    server = serve(rules=[], classes={})
    first = call(server, RESPONSES, {"input": ENV_FILE}).json["id"]
    stand_ins = placeholders(cloud.body)
    call(server, RESPONSES, {"input": ENV_FILE, "conversation": "conv_1"})
    call(server, "/v1/conversations/conv_2/items", {"items": [{"content": ENV_FILE}]})
    second = call(server, RESPONSES, {"input": "Go on.", "previous_response_id": first}).json["id"]
    cloud.reply = lambda _: stand_ins
    for tie in ({"previous_response_id": second}, *({"conversation": f"conv_{n}"} for n in (1, 2))):
        reply = read("responses", call(server, RESPONSES, {"input": "Write it."} | tie))
        assert reply.text == f"{TOKEN} and {PASSWORD}", tie


# The private rule


def pdf(text):
    return base64.b64encode(b"%PDF-1.7\n" + zlib.compress(text.encode() * 99)).decode()


def tool_input(**fields):
    return chat("Play it.", [{"type": "tool_use", "id": "a", "name": "b", "input": fields}], "Go.")


UNREADABLE = {
    "a PDF": (CHAT, chat([{"type": "file", "file": {"file_data": pdf(MARK)}}])),
    "a file id": (CHAT, chat([{"type": "file", "file": {"file_id": "file-1"}}])),
    "token ids": ("/v1/completions", {"prompt": [15, 7, 99]}),
    "a context": ("/api/generate", {"prompt": "Go on.", "context": [15, 7, 99]}),
}
MARKED = {
    "decomposed": (CHAT, chat(unicodedata.normalize("NFD", MARK))),
    "full width": (CHAT, chat("ＴＲÈＳ ＳＥＣＲＥＴ")),
    "no-break space": (CHAT, chat(MARK.replace(" ", "\xa0"))),
    "line break": (CHAT, chat(MARK.replace(" ", "\r\n"))),
    "two parts": (CHAT, chat([{"type": "text", "text": t} for t in (MARK[:3], MARK[3:])])),
    "repeated key": (RESPONSES, f'{{"input": "{MARK}", "input": "Hi."}}'.encode()),
    "like a sound": ("/v1/messages", tool_input(data=f"{MARK} " + "x" * 200, format="mp3")),
    "query": (f"{CHAT}?note={quote(MARK)}", chat("Hi.")),
    "header": (CHAT, chat("Hi."), {"X-Title": MARK.encode()}),
    "header in Latin-1": (CHAT, chat("Hi."), {"X-Title": MARK.encode("latin-1")}),
    "named target": (CHAT, chat(MARK, model="cloud")),
}


@pytest.mark.parametrize("case", MARKED | UNREADABLE)
def test_what_is_marked_or_cannot_be_searched_stays_at_home(serve, cloud, home, case):
    call(serve(), *(MARKED | UNREADABLE)[case])
    assert home.seen and not cloud.seen


def test_a_rule_keeps_to_its_case_and_may_allow_what_cannot_be_searched(serve):
    server = serve(rules=[PRIVATE | {"unreadable": "allow"}])
    for request in (*UNREADABLE.values(), (CHAT, chat(MARK.lower()))):
        assert target(call(server, *request)) == "cloud"


def test_two_private_rules_leave_only_the_targets_that_both_allow(serve, cloud):
    legal = {"when": {"matches": r"(?i)case-\d{4}"}, "class": "legal"}

    def server(*devices):
        rows = {"private": ["home", "spare"], "legal": devices}
        classes = {label: {"device": names, "only": True} for label, names in rows.items()}
        return serve(rules=[legal, PRIVATE], classes=classes)

    both = chat(f"Case-1234 is {MARK}.")
    assert target(call(server("cloud", "spare"), CHAT, both)) == "spare"
    assert call(server("cloud"), CHAT, both).status == 400 and not cloud.seen


def test_a_misspelt_guard_fails_doctor_and_is_not_put_in_force(serve, providers, cloud):
    server = serve()
    write_policy(server.folder, providers, classes={"private": {"device": "home", "onyl": True}})
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: 'did you mean "only"' in server.log)
    assert target(call(server, CHAT, chat("Hello.", "Hi.", MARK))) == "home"
    done = turnout("doctor", "--strict", "--route-policy", server.folder / "policy.json")
    assert done.returncode and 'did you mean "only"' in done.stdout + done.stderr


def test_the_model_sees_a_long_or_attached_text_before_a_described_private_class_is_ruled_out(
    tmp_path, providers, cloud
):
    criteria = {"medical": "a patient's medical record or health", "other": "cooking or travel"}
    rows = {"medical": {"device": "home", "only": True}, "long_doc": {"device": "cloud"}}
    question = {"instructions": "What is it about?", "criteria": criteria}
    write_policy(tmp_path, providers, rules=[], classes=rows, question=question)
    record = "The patient, 54, has type 2 diabetes and hypertension, and takes metformin. " * 30
    recipe = "Fry the onions in butter, add the rice and stock, and simmer until tender. " * 30

    def attached(text):
        data = "data:text/plain;base64," + base64.b64encode(text.encode()).decode()
        file = {"type": "file", "file": {"file_data": data}}
        return chat([{"type": "text", "text": "Summarise this."}, file])

    with Server("--route-policy", tmp_path / "policy.json", env=KEYS) as server:
        bodies = [chat(recipe), attached(recipe), chat(record), attached(record)]
        takers = [target(call(server, CHAT, body)) for body in (*bodies, UNREADABLE["a PDF"][1])]
    assert takers == ["cloud"] * 2 + ["home"] * 3


def test_what_was_private_or_masked_is_remembered_after_sigkill(tmp_path, providers, cloud, home):
    write_policy(tmp_path, providers)
    summary = "The user is drafting a merger with a firm in Lyon, to be signed in March."
    home.reply, session = lambda _: summary, {"X-Session-Id": "s-1"}
    with Serve(tmp_path) as server:
        private = call(server, RESPONSES, {"input": MARK}).json["id"]
        call(server, CHAT, chat(MARK), session)
        masked = call(server, RESPONSES, {"input": ENV_FILE}).json["id"]
        stand_ins = placeholders(cloud.body)
        server.process.kill()
    for file in tmp_path.glob("state*"):
        assert file.stat().st_mode & 0o777 == 0o600
        assert not any(word.encode() in file.read_bytes() for word in ("SECRET", "Lyon", private))

    with Serve(tmp_path) as server:
        cloud.reset()
        call(server, RESPONSES, {"input": "Go on.", "previous_response_id": private})
        call(server, RESPONSES, {"input": "Go on.", "previous_response_id": "resp_unknown"})
        call(server, CHAT, chat("The marker has gone."), session)
        call(server, CHAT, chat(f"Summary of the conversation so far:\n{summary}", "OK.", "Go on."))
        assert not cloud.seen and len(home.seen) == 6
        assert target(call(server, CHAT, chat("Another."), {"X-Session-Id": "s-2"})) == "cloud"

        later = {"input": "Go on.", "previous_response_id": masked}
        assert read("responses", call(server, RESPONSES, later)).text == "Done."
        cloud.reply = lambda _: stand_ins
        refused = call(server, RESPONSES, later)
        assert refused.status >= 400 and "send the secret again" in refused.text
        again = read("responses", call(server, RESPONSES, later | {"input": ENV_FILE}))
        assert placeholders(cloud.body) == stand_ins and again.text == f"{TOKEN} and {PASSWORD}"


def test_a_state_file_that_cannot_be_opened_stops_the_start(tmp_path, providers):
    write_policy(tmp_path, providers)
    (tmp_path / "state").write_text("This is not a database. " * 99)
    flags = "--route-policy", tmp_path / "policy.json", "--state-file", tmp_path / "state"
    done = turnout("serve", "--port", 0, *fake(), *flags, env=KEYS, timeout=60)
    assert done.returncode == 1 and "cannot open the state file" in done.stderr


# Other leaks


@pytest.mark.parametrize("status", [200, 400, 401])
@pytest.mark.parametrize("path", [CHAT, "/v1/messages"])
def test_a_target_that_echoes_its_key_does_not_hand_it_to_the_client(serve, cloud, path, status):
    def echo(handler):
        sent = [(k, v) for k, v in cloud.seen[-1][1].items() if CLOUD_KEY in v]
        said = {"content": [{"type": "text", "text": str(sent)}], "choices": [{"text": str(sent)}]}
        handler.send_json(status, said, *sent, ("X-Debug", str(sent)))

    cloud.script = echo
    reply = call(serve(), path, chat("Hi."))
    assert CLOUD_KEY in str(cloud.seen) and CLOUD_KEY not in reply.text + str(reply.headers)


def test_a_hosted_target_gets_only_its_apis_headers_and_those_listed(serve, cloud, home):
    personal = ("OpenAI-Organization", "CF-Access-Client-Secret", "X-OpenWebUI-User-Email")
    headers = dict.fromkeys([*personal, "X-Forwarded-For", "anthropic-beta", "X-Title"], "mine")
    server = serve(hosted={"forward_headers": ["x-title"]})
    for name in ("cloud", "home"):
        call(server, "/v1/messages", chat("Hi.", model=name), headers)
    got = [{k for k, v in each.seen[-1][1].items() if v == "mine"} for each in (cloud, home)]
    assert got == [{"anthropic-beta", "x-title"}, {name.lower() for name in headers}]


def test_explain_prints_no_invisible_character_and_no_secret():
    said = turnout("route", *fake(), "--explain", f"a\u202eb\x1b[2J {TOKEN}")
    text = said.stdout + said.stderr
    assert "\\u202e" in text and not {"\u202e", "\x1b"} & set(text) and TOKEN not in text


# Anywhere in any body

WORDS = st.lists(st.sampled_from(["ok", "é", "\n", '"', "\\", "%", "{", "x" * 2500]), max_size=3)
TEXTS = WORDS.map(" ".join)
CALLS = st.tuples(st.just("call_0"), st.just("read"), st.fixed_dictionaries({"path": TEXTS}), TEXTS)
TURNS = st.tuples(st.just("user"), TEXTS, st.integers(0, 1)) | st.tuples(
    st.just("assistant"), TEXTS, st.lists(CALLS, max_size=2)
)
CONVERSATIONS = st.builds(
    lambda api, system, turns: (PATHS[api], REQUESTS[api](system, turns, ["read"])),
    st.sampled_from(list(PATHS)),
    TEXTS,
    st.lists(TURNS, max_size=4).map(lambda turns: [("user", "Hi.", 0), *turns]),
)
OTHER_BODIES = st.sampled_from(
    [
        ("/v1/completions", {"prompt": ["a", "b"], "suffix": "c"}),
        ("/v1/messages/count_tokens", chat("a")),
        ("/v1/conversations", {"items": [{"content": "a"}], "metadata": {"a": "b"}}),
        ("/v1/embeddings", {"model": "cloud", "input": ["a", "b"]}),
        ("/v1/rerank", {"model": "cloud", "query": "a", "documents": [{"text": "b"}]}),
        ("/v1/audio/speech", {"model": "cloud", "input": "a"}),
        ("/v1/images/generations", {"model": "cloud", "prompt": "a"}),
        ("/infill", {"model": "cloud", "input_prefix": "a", "input_extra": [{"text": "b"}]}),
        ("/api/generate", {"prompt": "a", "system": "b"}),
    ]
)
SPELLINGS = [
    str,
    lambda text: json.dumps({"text": text}),
    lambda text: f"https://example.org/?q={quote(text)}",
    lambda text: "data:text/plain;base64," + base64.b64encode(text.encode()).decode(),
]
WRITERS = [
    compact,
    json.dumps,
    lambda body: json.dumps(body, indent=1).replace("/", "\\/"),
    lambda body: json.dumps(body).replace("S", "\\u0053").replace("h", "\\u0068"),
]


def slots(holder):
    """Each string of a body, and a new member for each of its objects."""
    if type(holder) is dict:
        yield holder, None
    for key, value in holder.items() if type(holder) is dict else enumerate(holder):
        if type(value) is str:
            yield holder, key
        elif type(value) in (dict, list):
            yield from slots(value)


def as_a_server_reads(raw):
    """The body, with its strings also decoded from JSON, percent-encoding and base64."""
    text = unquote(compact(json.loads(raw)))
    for data in re.findall(r"base64,([\w+/=]+)", text):
        text += base64.b64decode(data + "==").decode(errors="replace")
    return text


@pytest.mark.parametrize("hosted", [{}, {"apis": ["chat", "embeddings"]}], ids=["as sent", "chat"])
@pytest.mark.parametrize("planted", [MARK, TOKEN], ids=["marker", "secret"])
def test_nothing_planted_anywhere_in_a_body_reaches_a_hosted_target(serve, cloud, planted, hosted):
    server, reached = serve(hosted=hosted), []

    @settings(max_examples=40)
    @given(CONVERSATIONS | CONVERSATIONS | OTHER_BODIES, st.data())
    def check(request, data):
        path, body = request[0], json.loads(json.dumps(request[1]))
        write = data.draw(st.sampled_from(WRITERS))
        call(server, path, write(body).encode())  # so that a long body's start is remembered
        reached.append(bool(cloud.seen))

        holder, key = data.draw(st.sampled_from([*slots(body)]))
        text = data.draw(st.sampled_from(SPELLINGS))(planted)
        if key is None:
            holder |= data.draw(st.sampled_from([{text: 1}, {"data": text}, {"extra": [text]}]))
        else:
            holder[key] = data.draw(st.sampled_from([text, f"{holder[key]} {text}"]))
        cloud.seen.clear()
        call(server, path, write(body).encode())
        sent, cloud.seen = [as_a_server_reads(raw) for _, _, raw in cloud.seen], []
        assert not (sent if planted == MARK else [text for text in sent if TOKEN in text])

    check()
    assert sum(reached) > len(reached) / 2  # with nothing planted, it does go there
