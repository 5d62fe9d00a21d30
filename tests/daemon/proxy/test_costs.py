"""Costs, budgets and client keys, through a real `serve` in front of mock providers."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Server, call, chat, eventually, fake, target, turnout
from prometheus_client.parser import text_string_to_metric_families

CHAT = "/v1/chat/completions"
KEYS = {"TURNOUT_API_KEY": "main-key", "CI_KEY": "ci-key", "DEV_KEY": "dev-key"}
MAIN, CI, DEV = ({"Authorization": f"Bearer {key}"} for key in KEYS.values())
PRICE = {"input": 3, "output": 15, "cached_input": 0.3, "cache_write": 3.75}
CHOICES = [{"index": 0, "message": {"content": "Hello."}, "finish_reason": "stop"}]
DELTA = {"choices": [{"index": 0, "delta": {"content": "word " * 200}, "finish_reason": "stop"}]}
USAGE = {"prompt_tokens": 10, "completion_tokens": 1000}
ONE_EACH = {"input": 0, "output": 1000}
"""The price at which a reply with USAGE costs 1."""


class Serve(Server):
    def __init__(self, folder):
        self.policy, self.requests = folder / "policy.json", folder / "requests.jsonl"
        flags = "--route-policy", self.policy, "--log-requests", self.requests
        super().__init__(*fake(), *flags, "--state-file", folder / "state", env=KEYS)

    def ask(self, body=None, key=MAIN, path=CHAT):
        """The reply, with the request's line of the log as its `row`."""
        reply = call(self, path, body or chat("Hello.", max_tokens=1000), key)
        mark = f'"id":"{reply.headers["X-Turnout-Request-Id"]}"'

        def logged():
            lines = self.requests.read_text().splitlines(keepends=True)
            return [line for line in lines if mark in line and line.endswith("\n")]

        reply.row = json.loads(eventually(logged)[0])
        return reply

    def metric(self, name, /, **labels):
        families = text_string_to_metric_families(call(self, "/metrics", None, MAIN).text)
        samples = [s for family in families for s in family.samples if s.name == f"turnout_{name}"]
        found = [s.value for s in samples if labels.items() <= s.labels.items()]
        assert found, samples
        return sum(found)


def write_policy(folder, targets, **fields):
    policy = {"default": next(iter(targets)), "classes": {}, "targets": targets} | fields
    (folder / "policy.json").write_text(json.dumps(policy))


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("costs")
    (folder / "policy.json").write_text('{"classes": {}}')
    with Serve(folder) as server:
        yield server


@pytest.fixture
def serve(shared):
    """Spend is kept by name, so each test that has a budget names its targets and keys afresh."""

    def configure(targets, **fields):
        write_policy(shared.policy.parent, targets, **fields)
        shared.reload()
        return shared

    return configure


def answering(backend, reply=None, **fields):
    """Has a backend give one reply to everything, and returns its entry in a policy."""
    reply = reply or {"choices": CHOICES, "usage": USAGE}
    backend.script = lambda handler: handler.send_json(200, reply)
    return {"url": backend.url} | fields


def send_events(handler, *events):
    data = "".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n"
    handler.send_whole(200, data.encode(), "text/event-stream")


def last_body(backend):
    return json.loads(backend.seen[-1][2])


def report(*rows):
    return turnout("report", "-", input="\n".join(map(json.dumps, rows))).stdout


# Costs


def message(fresh, read, written, output):
    usage = {"input_tokens": fresh, "output_tokens": output}
    usage |= {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    content = [{"type": "text", "text": "Hello."}]
    return {"type": "message", "content": content, "stop_reason": "end_turn", "usage": usage}


def openai(**usage):
    return {"choices": CHOICES, "usage": usage}


RESPONSE = {
    "object": "response",
    "status": "completed",
    "output": [{"type": "message", "content": [{"type": "output_text", "text": "Hello."}]}],
    "usage": {
        "input_tokens": 1000,
        "output_tokens": 50,
        "input_tokens_details": {"cached_tokens": 900},
    },
}
GEMINI = {
    "candidates": [{"content": {"parts": [{"text": "Hello."}]}, "finishReason": "STOP"}],
    "usageMetadata": {
        "promptTokenCount": 1000,
        "cachedContentTokenCount": 900,
        "candidatesTokenCount": 20,
        "thoughtsTokenCount": 30,
    },
}
CACHED = (1000, 900, 50), 100 * 3 + 900 * 0.3 + 50 * 15
BILLS = {
    "chat": (
        CHAT,
        chat("Hi."),
        openai(
            prompt_tokens=1000, completion_tokens=50, prompt_tokens_details={"cached_tokens": 900}
        ),
        *CACHED,
    ),
    "responses": ("/v1/responses", {"model": "auto", "input": "Hi."}, RESPONSE, *CACHED),
    "gemini": (
        "/v1beta/models/auto:generateContent",
        {"contents": [{"role": "user", "parts": [{"text": "Hi."}]}]},
        GEMINI,
        *CACHED,
    ),
    "messages": (
        "/v1/messages",
        chat("Hi.", max_tokens=99),
        message(fresh=20, read=900, written=80, output=50),
        (1000, 900, 50),
        20 * 3 + 900 * 0.3 + 80 * 3.75 + 50 * 15,
    ),
    "thinking only in the total": (
        CHAT,
        chat("Hi."),
        openai(prompt_tokens=20, completion_tokens=424, total_tokens=1016),
        (20, 0, 996),
        20 * 3 + 996 * 15,
    ),
}


@pytest.mark.parametrize("case", BILLS)
def test_usage_is_priced_in_each_apis_terms(serve, backends, case):
    path, body, reply, tokens, millionths = BILLS[case]
    cloud = answering(backends[0], reply, price=PRICE, model="m")
    row = serve({"cloud": cloud}).ask(body, path=path).row
    assert (row["input_tokens"], row["cached_tokens"] or 0, row["output_tokens"]) == tokens
    assert row["cost"] == row["default_cost"] == pytest.approx(millionths / 1e6)
    assert not row["estimated"]


class CachingProvider:
    """Keeps a conversation's last prompt in its cache, and writes its own bill."""

    def __init__(self, backend, price):
        self.entry = {"url": backend.url, "price": price}
        self.bill, self._backend, self._cached = 0.0, backend, 0
        backend.script = self._answer

    def _answer(self, handler):
        prompt = 20_000 + 500 * len(last_body(self._backend)["messages"])
        read, written, self._cached = self._cached, prompt - self._cached, prompt
        price = self.entry["price"]
        self.bill += read * price["cached_input"] + written * price["cache_write"]
        self.bill += 100 * price["output"]
        handler.send_json(200, message(0, read, written, 100))


def test_a_conversation_costs_its_bill_and_a_move_that_loses_the_cache_is_no_saving(
    serve, backends
):
    def converse(opening, models):
        best = CachingProvider(backends[0], PRICE)
        cheap = CachingProvider(backends[1], {name: n * 2 / 3 for name, n in PRICE.items()})
        server, rows = serve({"best": best.entry, "cheap": cheap.entry}), []
        for turn, model in enumerate(models):
            body = chat(opening, *["Done.", "Go on."] * turn, model=model, max_tokens=100)
            rows.append(server.ask(body, path="/v1/messages").row)
        return rows, (best.bill + cheap.bill) / 1e6

    def total(field, rows):
        return pytest.approx(sum(row[field] for row in rows))

    stayed, bill_on_default = converse("Fix one bug.", ["best"] * 6)
    assert total("cost", stayed) == bill_on_default == total("default_cost", stayed)
    moved, bill = converse("Fix another.", ["best"] * 3 + ["cheap"] + ["best"] * 2)
    assert (total("cost", moved), total("default_cost", moved)) == (bill, bill_on_default)
    assert f"{bill / bill_on_default - 1:.1%} more" in report(*moved)


def test_a_priced_target_is_asked_for_usage_which_only_a_client_that_asked_gets(serve, backends):
    def stream(handler):
        asked = last_body(backends[0]).get("stream_options", {}).get("include_usage")
        send_events(handler, DELTA, *[{"choices": [], "usage": USAGE}] * bool(asked))

    backends[0].script = stream
    server = serve({"cloud": {"url": backends[0].url, "price": ONE_EACH}})
    for options in ({}, {"stream_options": {"include_usage": True}}):
        reply = server.ask(chat("Hi.", stream=True, **options))
        assert (reply.row["cost"], reply.row["estimated"]) == (1, False)
        assert ("usage" in reply.text) == bool(options) and reply.text.endswith("[DONE]\n\n")


def test_usage_that_never_comes_is_estimated_and_said_to_be(serve, backends):
    backends[0].script = lambda handler: send_events(handler, DELTA)
    server = serve({"cloud": {"url": backends[0].url, "price": PRICE}})
    row = server.ask(chat("word " * 400, stream=True)).row
    assert row["estimated"] and 300 < row["input_tokens"] < 600 and 150 < row["output_tokens"] < 300
    bill = row["input_tokens"] * 3 + row["output_tokens"] * 15
    assert row["cost"] == pytest.approx(bill / 1e6)
    assert "estimated for 1 request" in report(row)


def test_no_price_is_unknown_on_a_hosted_target_and_free_on_a_local_one(serve, backends):
    entry = answering(backends[0])
    targets = {"best": entry | {"price": PRICE}, "rented": entry | {"hosted": True}, "own": entry}
    server = serve(targets)
    rented, own = (server.ask(chat("Hi.", model=name)).row for name in ("rented", "own"))
    assert (rented["cost"], rented["output_tokens"], own["cost"]) == (None, 1000, 0)
    assert "100.0% less" in report(own)
    assert "% less" not in (text := report(own, rented)) and 'no "price": rented' in text
    assert server.metric("unpriced_total", target="rented") == 1


def test_requests_that_are_not_billed_leave_the_saving_known(serve, backends):
    server = serve({"cloud": answering(backends[0], {"input_tokens": 5000}, price=PRICE)})
    counted = server.ask(chat("Hi."), path="/v1/messages/count_tokens").row
    backends[0].script = lambda handler: handler.send_json(400, {"error": {"message": "no"}})
    refused = server.ask().row
    answering(backends[0])
    assert not counted["cost"] and not refused["cost"]
    assert "0.0% less" in report(counted, refused, server.ask().row)


def test_an_unusable_reply_and_its_escalation_are_both_charged(serve, backends):
    empty = [{"index": 0, "message": {"content": ""}, "finish_reason": "stop"}]
    weak = answering(backends[1], {"choices": empty, "usage": USAGE}, price={"output": 250})
    server = serve(
        {"strong": answering(backends[0], price=ONE_EACH), "weak": weak | {"budget": {"day": 1}}},
        rules=[{"when": {"prefix": "Hello"}, "class": "code"}],
        classes={"code": {"device": "weak", "escalate_to": "strong"}},
    )
    row = server.ask().row
    assert (row["target"], row["cost"], row["default_cost"]) == ("strong", 1.25, 1)
    assert server.metric("cost_total", target="weak") == 0.25
    assert server.metric("budget_left", name="weak") == 0.75
    assert server.metric("escalations_total", reason="empty reply") == 1
    assert "0 failed over" in (text := report(row)) and "escalated (100.0%): empty reply 1" in text


# Budgets and keys


@pytest.mark.parametrize("period", ["day", "month"])
def test_a_spent_target_is_passed_over_and_with_none_left_the_client_gets_429(
    serve, backends, period
):
    name = f"by-{period}"
    paid = {name: answering(backends[0], price=ONE_EACH, budget={period: 2})}
    server = serve(paid | {"local": answering(backends[1])})
    replies = [server.ask() for _ in range(3)]
    assert list(map(target, replies)) == [name, name, "local"]
    assert f"budget of 2 for the {period}" in replies[-1].row["skipped"][name]
    assert server.metric("budget_left", name=name, period=period) == 0
    assert server.metric("cost_total", target=name) == 2
    assert server.metric("output_tokens_total", target=name) == 2000

    by_name = server.ask(chat("Hi.", model=name))
    refused = serve(paid).ask()
    for reply in (by_name, refused):
        assert reply.status == 429 and "budget" in reply.json["error"]["message"]
        assert "budget" in reply.row["error"]
    assert len(backends[0].seen) == 2


@pytest.mark.parametrize("ceiling", [{"max_tokens": 1000}, {}], ids=["ceiling", "no ceiling"])
def test_a_burst_overshoots_by_at_most_one_request(serve, backends, ceiling):
    name, release = f"burst-{len(ceiling)}", threading.Event()

    def held(handler):
        release.wait(60)
        handler.send_json(200, {"choices": CHOICES, "usage": USAGE})

    backends[0].script = held
    paid = {"url": backends[0].url, "price": ONE_EACH, "budget": {"day": 3.5}}
    server = serve({name: paid, "local": answering(backends[1])})
    with ThreadPoolExecutor(30) as pool:
        replies = pool.map(server.ask, [chat(f"Hi {n}.", **ceiling) for n in range(30)])
        try:
            eventually(lambda: len(backends[0].seen) + len(backends[1].seen) == 30)
        finally:
            release.set()
        assert {reply.status for reply in replies} == {200}
    assert 1 <= len(backends[0].seen) <= 4
    for _ in range(5):  # what was reserved and not used is free again
        server.ask()
    assert len(backends[0].seen) == 4


def test_a_request_that_fails_spends_nothing(serve, backends):
    backends[0].status = 500
    paid = {"url": backends[0].url, "price": ONE_EACH, "budget": {"day": 2}}
    server = serve({"failing": paid, "local": answering(backends[1])})
    assert target(server.ask()) == "local" and backends[0].seen
    eventually(lambda: server.metric("budget_left", name="failing") == 2)
    assert server.metric("failovers_total", target="local") >= 1


def test_spend_survives_sigkill_with_a_request_in_flight(backends, tmp_path):
    paid = answering(backends[0], price=ONE_EACH, budget={"month": 2})
    write_policy(tmp_path, {"cloud": paid, "local": answering(backends[1])})
    killed = threading.Event()
    with Serve(tmp_path) as server, ThreadPoolExecutor() as pool:
        assert target(server.ask()) == "cloud"
        backends[0].script = lambda _: killed.wait(60)
        pool.submit(server.ask)
        eventually(lambda: len(backends[0].seen) == 2)
        server.process.kill()
        server.process.wait()
        killed.set()
    with Serve(tmp_path) as server:
        assert target(server.ask()) == "local"


def test_a_spent_key_still_reaches_free_targets_and_holds_up_no_other_key(serve, backends):
    keys = {"ci": {"env": "CI_KEY", "budget": {"day": 1}}, "dev": {"env": "DEV_KEY"}}
    paid = {"cloud": answering(backends[0], price=ONE_EACH)}
    unpriced = {"rented": answering(backends[2], hosted=True)}
    server = serve(paid | unpriced | {"local": answering(backends[1])}, keys=keys)
    rows = [server.ask(key=key).row for key in (CI, CI, DEV, MAIN)]
    assert [(row["key"], row["target"]) for row in rows] == [
        ("ci", "cloud"),
        ("ci", "local"),
        ("dev", "cloud"),
        (None, "cloud"),
    ]
    assert server.metric("budget_left", kind="key", name="ci") == 0
    assert server.metric("cost_total", key="ci") == 1
    assert ["ci", "2"] in [line.split()[:2] for line in report(*rows).splitlines()]
    assert "ci-key" not in server.requests.read_text() + str(backends[0].seen)

    refused = serve(paid, keys=keys).ask(key=CI)
    assert refused.status == 429 and '"ci"' in refused.json["error"]["message"]


def test_a_key_sees_only_its_own_stored_responses(serve, backends):
    keys = {"ci": {"env": "CI_KEY"}, "dev": {"env": "DEV_KEY"}}
    entry = answering(backends[0], RESPONSE | {"id": "resp_of_dev"})
    server = serve({"only": entry}, keys=keys)
    body = {"model": "auto", "input": "Hi."}
    assert server.ask(body, DEV, "/v1/responses").status == 200

    def uses(key):
        stored = "/v1/responses/resp_of_dev"
        continued = body | {"previous_response_id": "resp_of_dev"}
        return {
            call(server, stored, None, key).status,
            call(server, f"{stored}/input_items", None, key).status,
            call(server, f"{stored}/cancel", {}, key).status,
            call(server, "/v1/responses", continued, key).status,
            call(server, "/v1/responses", continued | {"model": "only"}, key).status,
            call(server, stored, None, key, "DELETE").status,
        }

    assert uses(CI) == {404} and len(backends[0].seen) == 1
    assert uses(DEV) == {200}


def test_only_the_main_key_opens_the_live_page(serve, backends):
    server = serve({"cloud": answering(backends[0])}, keys={"dev": {"env": "DEV_KEY"}})
    for path, body in (("/ui", None), ("/ui/data", None), ("/ui/explain", {"state": "Hi."})):
        assert [call(server, path, body, key).status for key in (DEV, MAIN)] == [401, 200]


def test_a_repeated_api_key_is_refused():
    done = turnout("serve", "--port", 0, "--api-key", "one", "--api-key", "two", timeout=60)
    assert done.returncode and "--api-key" in done.stderr and "keys" in done.stderr


def test_a_background_response_is_charged_for_the_output_that_it_allows(serve, backends):
    queued = {"id": "resp_1", "object": "response", "status": "queued", "output": [], "usage": None}
    server = serve({"later": answering(backends[0], queued, price=ONE_EACH)})
    body = {"model": "auto", "input": "Write a report.", "background": True}
    reply = server.ask(body | {"max_output_tokens": 2000}, path="/v1/responses")
    assert (reply.status, reply.row["cost"], reply.row["estimated"]) == (200, 2, True)
