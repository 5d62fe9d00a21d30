"""The live page: who may see it, and what a real browser shows."""

import base64
import json

import pytest
from browser import CHROMIUM, Browser
from fake_backend import Backend, free_port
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
    with Program() as backend, Backend("quiet") as quiet:
        down = {"url": f"http://me:hunter22@127.0.0.1:{free_port()}", "model": MARKUP}
        cloud = {"url": backend.url, "price": {"input": 10, "output": 60}, "budget": {"day": 50}}
        words = "code", "short", "prose"
        policy = {
            "default": "cloud",
            "rules": [{"when": {"prefix": word}, "class": word} for word in words],
            "classes": {
                "code": {"device": "coder"},
                "short": {"device": LONG_NAME, "escalate_to": "cloud"},
            },
            "keys": {"ci": {"env": "CI_KEY", "budget": {"month": 0.03}}},
            "targets": {
                "cloud": cloud,
                "coder": down,
                LONG_NAME: {"url": backend.url, "tools": False, "context": 1000},
                "quiet": {"url": quiet.url, "hosted": True},
            },
        }
        path.write_text(json.dumps(policy))
        flags = ("--route-policy", path, "--api-key", KEY, "--log-text")
        logs = "--log-requests", path.with_name("log"), "--log-decisions", path.with_name("routes")
        with Server(*flags, *logs, *fake(), env={"CI_KEY": "ci-key"}) as server:
            server.logs = logs[1::2]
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


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs chromium on PATH")
    with Browser() as browser:
        yield browser
        assert not browser.errors


class Page:
    def __init__(self, browser, server, width):
        self.browser, self._server, self.width = browser, server, width
        browser.resize(width, 900, "light")
        browser.open(f"http://me:se%3Acr%C3%A9t@127.0.0.1:{server.port}/ui")
        self.shows("#link", "live")

    def send(self, body, key=KEY):
        """Makes a request, and returns its id."""
        reply = call(self._server, "/v1/chat/completions", body, {"x-api-key": key.encode()})
        return reply.headers["X-Turnout-Request-Id"]

    def shows(self, selector, *texts):
        try:
            eventually(lambda: all(text in self.browser.text(selector) for text in texts))
        except AssertionError:
            pytest.fail(f"{texts} are not all in: {self.browser.text(selector)}")

    def lists(self, request_id):
        return request_id in self.browser.evaluate("requests.textContent")

    def opens(self, request_id, *texts):
        """Finds a request by the filter, and opens its row."""
        eventually(lambda: self.lists(request_id))
        self.browser.type("#filter", request_id)
        self.shows("#matching", "1 of the last")
        self.browser.click("details:not([hidden]) summary")
        self.shows("details:not([hidden])", *texts)

    def explains(self, text, *texts):
        self.browser.type("#pasted", text)
        self.browser.click("#ask button")
        self.shows("#explanation", *texts)

    def fits(self):
        """Whether nothing makes the page, or the list of requests, scroll sideways."""
        overflows = "[document.documentElement, recent].map(e => e.scrollWidth - e.clientWidth)"
        return self.browser.evaluate(overflows) == [0, 0]


@pytest.fixture(params=[1280, 390])
def page(request, browser, server):
    return Page(browser, server, request.param)


def test_totals_budgets_and_failures(browser, server):
    page = Page(browser, server, 1280)
    page.shows("#traffic", "Nothing yet")
    for text in ("short", "short", "short", f"code {MARKUP}"):
        page.send(chat(text), "ci-key")
    page.shows("#figures", "4,800 in, 1,200 out", "75% less than 0.1200", "Failovers\n1")
    page.shows("#traffic", "short\t", "3\t0\t0.0900", LONG_NAME)
    page.shows("#keys", "ci\t", "spent: 0.0300 of 0.03")
    page.shows("#targets", MARKUP, "0.0300 of 50")
    page.shows(".failures", "refused", ":")

    page.send(chat("Hi.", model="quiet"))
    page.shows("#notes", "leaves out 1 request to quiet", "estimated for 1 request to quiet")
    page.shows("#figures", "> 0.0300", "the saving is unknown")


def test_rows_say_why(page):
    complaints = ["short", "A.", "That is wrong.", "B.", "No, still wrong.", "C.", "Still wrong."]
    requests = {
        page.send(chat("short", tools=[{}])): ("A rule", "cloud: the default", "takes no tools"),
        page.send(chat("short " * 2000)): ("cloud: the default", "context of 1"),
        page.send(chat(*complaints)): ("escalated", "repeated complaint"),
        page.send(chat(f"code {MARKUP}")): ("coder: ", "refused", MARKUP),
        page.send(chat("Hi.", model="quiet")): ("(named)", "names its target", "no usage"),
        page.send(b"{"): ("400", "JSON"),
    }
    for request_id, texts in requests.items():
        page.opens(request_id, *texts)
        assert page.fits()
    page.shows("#escalations", "repeated complaint")
    assert page.browser.evaluate("document.querySelectorAll('img, h3 b').length") == 0

    page.browser.type("#filter", "SHORT tools")
    shown = "[...requests.children].filter(row => !row.hidden).map(row => row.innerText)"
    assert all("takes no tools" in row for row in page.browser.evaluate(shown) or [""])


def test_new_traffic_leaves_a_selection_an_open_row_and_a_paused_page_alone(page):
    browser = page.browser
    page.opens(first := page.send(chat("prose")), "the default")
    browser.type("#filter", " ")
    for selector in ("details[open] code", "#figures b"):
        browser.evaluate(f"getSelection().selectAllChildren(document.querySelector('{selector}'))")
        selected, later = browser.evaluate("String(getSelection())"), page.send(chat("prose"))
        eventually(lambda: page.lists(later))  # noqa: B023
        assert selected and browser.evaluate("String(getSelection())") == selected
    page.shows("details[open]", first)

    browser.click("#pause")
    page.shows("#link", "paused")
    unseen = page.send(chat("prose"))
    browser.evaluate("window.waited = false; setTimeout(() => { waited = true }, 1500)")  # one poll
    eventually(lambda: browser.evaluate("waited"))
    assert not page.lists(unseen)
    browser.click("#pause")
    eventually(lambda: page.lists(unseen))


def test_where_would_this_go(page, server):
    page.explains(json.dumps(chat("short", tools=[{}])), "short → cloud", "it takes no tools")
    page.explains(f"short tried {MARKUP}", f"short → {LONG_NAME}", "A rule", MARKUP)
    assert page.fits()
    page.explains(json.dumps(chat("tried", model="quiet")), "(named) → quiet")
    page.explains('{"tried": 1} is JSON. Why?', "→", '{"tried": 1} is JSON')
    page.explains('{"tried": 2}', "→", '{"tried": 2}')
    page.explains('{"messages": [tried', "not valid JSON", "→")

    marker = f"prose at {page.width}"
    page.send(chat(marker))
    for log in server.logs:
        eventually(lambda: marker in log.read_text())  # noqa: B023
        assert "tried" not in log.read_text()


def test_it_follows_the_theme_and_says_when_the_server_is_gone(browser, server):
    page, grounds = Page(browser, server, 390), set()
    for scheme in ("light", "dark"):
        browser.resize(390, 900, scheme)
        grounds.add(browser.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(grounds) == 2

    browser.call("Network.enable")
    browser.call("Network.setBlockedURLs", urls=["*/ui/data*"])
    page.shows("#link", "no answer")
    browser.call("Network.setBlockedURLs", urls=[])
    page.shows("#link", "live")
