"""The live page: who may see it, and what a real browser shows."""

import base64
import json

import pytest
from browser import CHROMIUM, Browser
from fake_backend import free_port
from fake_programs import Program
from harness import Server, call, chat, eventually, fake

MARKUP = "<img src=x onerror=alert(1)></script>"
LONG_NAME = f"<b>{'wide' * 20}</b>"
KEY = "se:crét"
ROUTES = {"/ui": None, "/ui/": None, "/ui/data": None, "/ui/explain": {"state": "code"}}


def basic(password):
    return {"Authorization": f"Basic {base64.b64encode(f'me:{password}'.encode()).decode()}"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    path = tmp_path_factory.mktemp("ui") / "policy.json"
    with Program() as backend:
        down = {"url": f"http://me:hunter22@127.0.0.1:{free_port()}", "model": MARKUP}
        cloud = {"url": backend.url, "price": {"input": 10, "output": 60}}
        policy = {
            "default": "cloud",
            "rules": [{"when": {"prefix": word}, "class": word} for word in ("code", "short")],
            "classes": {"code": {"device": "coder"}, "short": {"device": LONG_NAME}},
            "targets": {
                "cloud": cloud,
                "coder": down,
                LONG_NAME: {"url": backend.url, "tools": False},
            },
        }
        path.write_text(json.dumps(policy))
        flags = ("--route-policy", path, "--api-key", KEY, "--log-text")
        with Server(*flags, "--log-requests", path.with_name("log"), *fake()) as server:
            yield server


def test_the_key_is_also_a_password_but_only_for_the_page(server):
    for path, body in ROUTES.items():
        for headers in ({}, basic("wrong"), {"Authorization": "Basic é!"}):
            reply = call(server, path, body, headers)
            assert reply.status == 401 and reply.headers["WWW-Authenticate"].startswith("Basic ")
        assert call(server, path, body, basic(KEY) | {"Host": "turnout.example"}).status == 200
        assert call(server, path, body, {"Authorization": f"Bearer {KEY}".encode()}).status == 200
    # A browser would add a remembered password to another site's requests too.
    reply = call(server, "/v1/chat/completions", chat("code"), basic(KEY))
    assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert "hunter22" not in call(server, "/ui/data", None, basic(KEY)).text


def test_with_no_key_a_foreign_host_is_refused():
    with Server(*fake()) as server:
        for path, body in ROUTES.items():
            for host in ("evil.example", f"127.0.0.1.evil.example:{server.port}"):
                assert call(server, path, body, {"Host": host}).status == 403
            for host in ("localhost", f"[::1]:{server.port}", f"127.0.0.1:{server.port}"):
                assert call(server, path, body, {"Host": host}).status == 200
        assert "default-src 'none'" in call(server, "/ui").headers["Content-Security-Policy"]


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
def test_in_chromium(server):
    def shows(selector, *texts):
        eventually(lambda: all(text in browser.text(selector) for text in texts), 60)

    def explains(text, *texts):
        browser.type("#pasted", text)
        browser.click("button")
        shows("#explanation", *texts)

    with Browser() as browser:
        browser.resize(1280, 900, "light")
        browser.open(f"http://me:se%3Acr%C3%A9t@127.0.0.1:{server.port}/ui")
        shows("#traffic", "Nothing yet")
        for text in ("short", "short", "short", f"code {MARKUP}"):
            call(server, "/v1/chat/completions", chat(text), {"x-api-key": KEY.encode()})
        shows("#traffic", "short", "75%", LONG_NAME)
        shows("#figures", "4,800 in, 1,200 out", "0.0300", "0.1200 if all went to the default")
        shows("#targets", MARKUP, "refused")
        shows("#recent tbody tr", "code", "cloud", "coder: ", MARKUP)

        explains('{"messages": [', "not valid")
        explains(json.dumps(chat("short", tools=[{}])), "short → cloud", "it takes no tools")
        explains(f"short {MARKUP}", f"short → {LONG_NAME}", "a rule", MARKUP)
        assert browser.evaluate("document.querySelectorAll('img, h3 b').length") == 0

        grounds = set()
        for width in (1280, 360):
            for scheme in ("light", "dark"):
                browser.resize(width, 900, scheme)
                assert browser.evaluate("document.documentElement.scrollWidth") == width
                grounds.add(browser.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert len(grounds) == 2

        browser.call("Network.enable")
        browser.call("Network.setBlockedURLs", urls=["*/ui/data"])
        shows("#link", "no answer")
        browser.call("Network.setBlockedURLs", urls=[])
        shows("#link", "live")
        assert not browser.errors
