"""Who may use the server: named keys, and with no key the `Host` header."""

import base64

import pytest
from harness import Server, call, chat, eventually, fake, refused

KEYS = {"ci": {"env": "CI_KEY"}, "bob": {"env": "BOB_KEY"}}
ENV = {"TURNOUT_API_KEY": "main-key", "CI_KEY": "ci-key", "BOB_KEY": "bob-key"}
PATHS = "/health", "/status", "/metrics", "/v1/models", "/ui"


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def test_each_key_is_taken_in_each_apis_way_and_follows_a_reload(policy):
    with Server(*fake(), *policy(keys=KEYS), env=ENV) as server:
        for key, status in (("main-key", 200), ("ci-key", 200), ("ci-ke", 401), ("", 401)):
            ways = [bearer(key), *({h: key} for h in ("x-api-key", "x-goog-api-key", "api-key"))]
            assert {call(server, "/v1/models", None, way).status for way in ways} == {status}
            assert call(server, f"/v1/models?key={key}").status == status

        password = {"Authorization": b"Basic " + base64.b64encode(b":ci-key")}
        for headers in (bearer("ci-key"), password):
            reply = call(server, "/ui/data", None, headers)
            assert reply.status == 401 and "only the main key" in reply.text
        assert call(server, "/ui/data", None, bearer("main-key")).status == 200

        policy(keys={"bob": KEYS["bob"], "new": {"env": "NO_SUCH_KEY"}})
        server.reload()
        statuses = [call(server, "/status", None, bearer(key)).status for key in ENV.values()]
        assert statuses == [200, 401, 200] and "NO_SUCH_KEY is not set" in server.log


def test_named_keys_are_required_even_with_no_main_key(policy):
    with Server(*fake(), *policy(keys=KEYS), env=ENV | {"TURNOUT_API_KEY": ""}) as server:
        assert [call(server, path).status for path in PATHS] == [200, 401, 401, 401, 401]
        assert call(server, "/status", None, bearer("bob-key")).status == 200
        policy()
        server.reload()
        eventually(lambda: "requests now need none" in server.log)


def test_a_key_that_cannot_work_stops_the_start(policy):
    message = refused("serve", *fake(), *policy(keys=KEYS), env=ENV | {"CI_KEY": " "})
    assert "keys.ci: the variable CI_KEY is not set" in message
    message = refused("serve", *fake(), *policy(keys=KEYS), env=ENV | {"BOB_KEY": "ci-key"})
    assert "same value as keys.ci" in message and "ci-key" not in message
    message = refused("serve", "--api-key", "first-key", "--api-key", "second-key")
    assert "given twice" in message and "first-key" not in message


@pytest.mark.parametrize("no_auth", [False, True])
def test_with_no_key_a_foreign_host_is_refused_everywhere(no_auth):
    flags = "--allow-origin", "https://llm.example", *["--no-auth"] * no_auth
    with Server(*fake(), *flags) as server:

        def statuses(host):
            return [call(server, path, None, {"Host": host}).status for path in PATHS]

        for host in ("localhost:1", "[::1]", "10.0.0.7:80", "a.localhost", "LLM.example."):
            assert statuses(host) == [200] * 5, host
        for host in ("turnout", "host.docker.internal:8080"):  # nginx's upstream, and Docker
            assert statuses(host) == [200] * 4 + [403], host
        for host in ("evil.example", "127.0.0.1.evil.example", "localhost.evil.example:1", "["):
            assert statuses(host) == [200 if no_auth else 403] * 4 + [403], host
        rebound = {"Host": "evil.example", "Origin": "http://evil.example"}
        assert call(server, "/v1/route", chat("code"), rebound).status == 403
