"""`measure`, on fake backends of known speeds."""

import json

from fake_backend import Backend, free_port
from harness import chat, fake, refused, turnout

from turnout.daemon.tools.measuring.caller import Answer
from turnout.daemon.tools.measuring.timing import fastest


def timings(*first_tokens, pace=1.0, tokens=11):
    return [Answer(None, None, ms, pace, tokens) for ms in first_tokens]


def test_a_row_moves_only_for_a_gain_above_noise_and_the_routers_cost():
    def chosen(rival, router_ms=1, ours=(100, 101, 99, 100)):
        return fastest("a", {"a": timings(*ours), "b": rival}, router_ms)[0]

    assert chosen(timings(80, 80, 81, 79)) == "b"
    assert chosen(timings(80, 80, 81, 79), router_ms=25) == "a"
    assert chosen(timings(20, 140, 30, 130)) == "a"
    assert chosen(timings(100, 101, 99, 100, tokens=2)) == "a"
    assert chosen(timings(1), ours=[100]) == "a"


def test_it_times_a_logs_whole_requests_and_adapts_to_a_reasoning_model(tmp_path, policy):
    def reasoning_model(handler):
        body = json.loads(strict.seen[-1][2])
        for field, words in (("max_tokens", "Use 'max_completion_tokens'"), ("temperature", "")):
            if field in body:
                error = {"message": f"Unsupported parameter: '{field}'. {words}"}
                return handler.send_json(400, {"error": error})
        event = {"choices": [{"delta": {"content": "hi"}, "finish_reason": "stop"}]}
        handler.send_whole(200, f"data: {json.dumps(event)}\n\n".encode(), "text/event-stream")

    logged = {"version": 1, "time": "t", "path": "/v1/chat/completions", "class": "code"}
    lines = [logged, logged | {"class": None, "text": "named"}, logged | {"text": "code SECRET"}]
    lines += [logged | {"request": chat("hello", "hi", "code latest", temperature=0)}]
    (file := tmp_path / "log").write_text("\n".join(map(json.dumps, lines)))
    with Backend("strict") as strict, Backend("home") as home:
        strict.script = reasoning_model
        flags = (
            *fake(),
            *policy(
                default="strict",
                classes={"private": {"device": "home", "only": True}},
                rules=[{"when": {"contains": "SECRET"}, "class": "private"}],
                targets={"strict": {"url": strict.url}, "home": {"url": home.url}},
            ),
        )
        said = turnout("measure", file, *flags).stderr
        assert "code on strict" in said and "1 logged lines have no text" in said
        last = json.loads(strict.seen[-1][2])
        assert (len(last["messages"]), last["max_completion_tokens"]) == (3, 128)
        assert not any(b"SECRET" in body for _, _, body in strict.seen)

        strict.script, strict.status = None, 400
        said = turnout("measure", file, *flags).stderr
        assert "Too little was measured" in said and "can go to" not in said


def test_it_proposes_the_faster_target_for_each_class(tmp_path, policy):
    lines = [f"{label} {n},{label}" for label in ("code", "prose", "short") for n in range(20)]
    (file := tmp_path / "a.csv").write_text("\n".join(["text,class", *lines]))
    with Backend("big") as big, Backend("small") as small:
        big.first_token_s = lambda body: 0.4 * ("code" not in str(body))
        small.first_token_s = lambda body: 0.4 * ("code" in str(body))
        urls = {"big": big.url, "small": small.url, "off": f"http://127.0.0.1:{free_port()}"}
        rows = {
            "code": {"device": "big"},
            "prose": {"device": "big", "only": True},
            "short": {"device": "big"},
        }
        flags = (
            *fake(),
            *policy(classes=rows, targets={name: {"url": url} for name, url in urls.items()}),
        )
        done = turnout("measure", file, *flags, "--samples", 5)
        proposed = json.loads(done.stdout)["classes"]
        assert "a gain of" in proposed["short"].pop("why")
        assert proposed == rows | {"short": {"device": ["small", "big"]}}
        assert "speed, not quality" in done.stderr and "target off is left out" in done.stderr
        assert len(big.seen) == 1 + 15 and not any(b"prose" in body for _, _, body in small.seen)

        big.first_token_s, small.first_token_s = lambda body: 0, lambda body: 0.2
        assert "Routing gains nothing" in turnout("measure", file, *flags, "--samples", 2).stderr
    assert "no target answered" in refused("measure", file, *flags)
    assert "has a url" in refused("measure", file, *fake())
