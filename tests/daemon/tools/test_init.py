"""`turnout init`, and `turnout doctor` against live servers."""

import json
from contextlib import ExitStack

import pytest
import uvloop
from fake_backend import free_port
from fake_programs import (
    Azure,
    LlamaRouter,
    LlamaServer,
    LlamaSwap,
    LmStudio,
    Ollama,
    Paged,
    Program,
    Vllm,
    error,
    listing,
    model,
    props,
)
from harness import Server, call, chat, fake, refused, turnout

from turnout.daemon.tools.discovery.arguments import base_url
from turnout.daemon.tools.discovery.checking import check_policy
from turnout.daemon.tools.discovery.model import parameters_in
from turnout.daemon.tools.discovery.servers import Location, discover
from turnout.router.policy.compiler import compile_policy
from turnout.router.policy.target import Price

TOOLS = [{"type": "function", "function": {"name": "now"}}]
LIBRARY = {
    "llama3.2:1b": model(1.2, 131_072),
    "qwen2.5-coder:7b": model(7.6, 32_768, "completion", "tools", "insert", num_ctx=16_384),
    "gemma3:latest": model(12.2, 131_072, "completion", "vision"),
    "nomic-embed-text:latest": model(0.1, 2048, "embedding"),
}


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def init(tmp_path):
    def run(*arguments, **options):
        done = turnout("init", *arguments, cwd=tmp_path, **options)
        assert done.returncode == 0, done.stderr
        done.policy = json.loads((tmp_path / "policy.json").read_bytes())
        done.rows = {label: row["device"] for label, row in done.policy["classes"].items()}
        return done

    return run


def discovered(program):
    (server,) = uvloop.run(discover([Location(program.url)], lambda *_: True))
    return server


def models_of(program):
    server = discovered(program)
    assert server.problem is None
    return {each.name: each for each in server.models}


def test_the_policy_works_as_it_stands(start, init, tmp_path, encoder):
    ollama = start(Ollama(LIBRARY))
    llama = start(LlamaServer("/models/Mistral-7B.gguf", 7.2, 65_536, tools=True))
    vllm = start(Vllm("main", "Qwen/Qwen3-32B", 32_768))
    down = f"127.0.0.1:{free_port()}"
    done = init(ollama.url.removeprefix("http://"), down, llama.url, f"{vllm.url}/v1/")

    assert f"{down} is left out: cannot connect to it: Connection refused" in done.stderr
    expected = {"code": "qwen2.5-coder-7b", "short": "llama3.2-1b", "long_doc": "mistral-7b"}
    assert done.rows == expected | {"prose": "main"} and done.policy["default"] == "main"
    assert all(row["why"] in done.stdout for row in done.policy["classes"].values())
    assert done.policy["long_requests"] == "read"
    for words in ("turnout serve --route-policy policy.json", "claude ", "codex ", "gemini "):
        assert words in done.stdout

    with Server("--route-policy", tmp_path / "policy.json") as server:

        def answerer(body):
            reply = call(server, "/v1/chat/completions", body)
            return reply.json["choices"][0]["message"]["content"]

        fact = "What is the capital of Peru?"
        assert answerer(chat("Write a Python function that sorts a list.")) == "qwen2.5-coder:7b"
        assert answerer(chat(fact)) == "llama3.2:1b"
        assert answerer(chat(fact, tools=TOOLS)) == "main"
        assert answerer(chat(fact, "Lima. " * 7000, fact)) == "main"  # Ollama would cut it
        assert answerer(chat(fact, model="gemma3:latest")) == "gemma3:latest"
        assert "warning" not in server.log and "unknown key" not in server.log
        assert "that is Turnout itself" in refused("init", server.url, "--out", tmp_path / "other")

    report = turnout("doctor", "--strict", "--route-policy", tmp_path / "policy.json", *fake())
    assert report.returncode == 0 and report.stdout.count("\ntarget ") == 6, report.stdout


@pytest.mark.parametrize(
    ("default", "loads", "contexts"),
    [
        (4096, ["tiny", "small"], [2048, 4096, 4096, 9000]),
        (16_384, ["tiny", "small", "large"], [2048, 8192, 16_384, 9000]),
        (262_144, ["tiny", "small", "large"], [2048, 8192, 131_072, 9000]),
        (1024, ["tiny"], [1024, 1024, 1024, 9000]),
        (None, ["tiny"], [2048, 4096, 4096, 9000]),  # too old to say
    ],
)
def test_ollamas_context_is_the_one_that_it_serves(start, default, loads, contexts):
    models = {"tiny": model(0.1, 2048), "small": model(1, 8192), "large": model(70, 131_072)}
    ollama = start(Ollama(models | {"own": model(3, 9000, num_ctx=50_000)}, default))
    ollama.running = {"tiny": 512}  # as some client asked for it
    found = models_of(ollama)
    assert [found[name].context for name in ollama.models] == contexts
    assert ollama.loads == loads and list(ollama.running) == ["tiny"]
    assert found["large"].context_is_assumed == (default is None)


def test_an_ollama_that_loads_nothing_is_judged_by_what_it_is_running(start):
    ollama = start(Ollama({"small": model(1, 8192), "large": model(70, 131_072)}))
    ollama.running, ollama._load = {"large": 2048}, lambda *_: error(503, "busy")
    assert [served.context for served in models_of(ollama).values()] == [4096, 2048]


def test_ollamas_odd_models(start, init):
    ollama = start(
        Ollama(
            {
                "broken:1b": model(1, 8192, broken=True),
                "llama-guard3:1b": model(1.5, 8192),
                "starcoder2:3b-base": model(3, 8192),
                "qwen3:8b": model(8.2, 40_960, "completion", "tools"),
                "giant:cloud": model(671, 163_840, remote_host="https://llm.example"),
                "nomic-embed-text:latest": LIBRARY["nomic-embed-text:latest"],
            }
        )
    )
    done = init(ollama.url)
    assert "broken:1b is left out: Ollama could not load it" in done.stderr
    assert done.rows["short"] == "qwen3-8b" and set(done.rows.values()) == {
        "qwen3-8b",
        "giant-cloud",
    }
    targets = done.policy["targets"]
    assert [name for name in targets if targets[name].get("last_resort", True)] == ["qwen3-8b"]
    assert targets["nomic-embed-text"]["apis"] == ["embeddings", "ollama"]
    assert targets["giant-cloud"]["hosted"] and "price" not in targets["giant-cloud"]
    assert "its price is unknown" in done.stdout
    assert targets["giant-cloud"]["context"] == 163_840 and "giant:cloud" not in ollama.loads
    assert "Note on giant-cloud: it is hosted, and gets code, prose, long_doc" in done.stdout


def test_llama_server(start):
    llama = start(LlamaServer("a.gguf", 7, 2048, vision=True))
    llama.pages["/props"]["chat_template_caps"]["style"] = "not a flag"
    llama.pages["/infill"] = error(400, '"input_prefix" is required')
    served = models_of(llama)["a.gguf"]
    assert (served.context, served.tools, served.images) == (2048, False, True)
    assert served.apis == ("chat", "completions", "responses", "messages", "infill")
    assert not served.reserves_output
    llama.pages["/v1/embeddings"] = error(400, '"input" must be provided')
    assert models_of(llama)["a.gguf"].apis == (*served.apis[:-1], "embeddings", "infill")
    llama.generate = lambda _: error(500, "it computes no logits")
    assert models_of(llama)["a.gguf"].apis == ("embeddings",)
    llama.key = "secret"
    assert "API key" in discovered(llama).problem

    arguments = {"a": "", "b": "--ctx-size 4096 --parallel 2", "c": "", "d": "--embeddings"}
    found = models_of(start(LlamaRouter(arguments, {"a": props(8192, tools=True)})))
    assert [(o.context, o.tools, o.apis[0]) for o in found.values()] == [
        *((8192, True, "chat"), (2048, None, "chat")),
        *((None, None, "chat"), (None, None, "embeddings")),
    ]


@pytest.mark.parametrize(("tools", "images"), [(True, False), (False, True)])
def test_vllm(start, tools, images):
    vllm = start(Vllm("main", "Qwen/Qwen3-30B-A3B", 20_000, tools, images))
    served = models_of(vllm)["main"]
    assert (served.context, served.parameters) == (20_000, 30e9) and served.reserves_output
    assert (served.tools, served.images) == (tools, images)
    assert served.apis == ("chat", "completions", "responses")
    assert all(body["max_tokens"] == 1 for _, body, _ in vllm.seen if body)
    vllm.pages["/v1/embeddings"] = error(400, "input is required")
    vllm.generate = lambda _: error(429, "busy")
    assert models_of(vllm)["main"].generates_text
    vllm.routes = ("/v1/embeddings",)
    assert models_of(vllm)["main"].apis == ("embeddings",)


def test_lm_studios_two_lists_agree(start):
    longest = {"max_context_length": 131_072}
    new = [
        {"key": "gemma-4b", "type": "llm", "params_string": "4B"}
        | {"loaded_instances": [{"id": "gemma-4b", "config": {"context_length": 12_000}}]}
        | {"capabilities": {"vision": True, "trained_for_tool_use": False}},
        {"key": "qwen-8b", "type": "llm", "params_string": None, "loaded_instances": []}
        | {"capabilities": {"vision": False, "trained_for_tool_use": True}},
        {"key": "nomic", "type": "embedding"},
    ]
    old = [
        {"id": "gemma-4b", "type": "vlm", "state": "loaded", "loaded_context_length": 12_000},
        {"id": "qwen-8b", "type": "llm", "state": "not-loaded", "capabilities": ["tool_use"]},
        {"id": "nomic", "type": "embeddings"},
    ]
    for pages in (
        {"/api/v1/models": {"models": [entry | longest for entry in new]}},
        {"/api/v0/models": listing(*(entry | longest for entry in old[:2]), old[2])},
    ):
        gemma, qwen, nomic = models_of(start(LmStudio(pages))).values()
        assert (gemma.context, gemma.tools, gemma.images) == (12_000, True, True)
        assert (qwen.context, qwen.tools, qwen.images) == (
            4096,
            True,
            False,
        ) and qwen.context_is_assumed
        assert (qwen.apis, nomic.apis) == (("chat", "completions", "responses"), ("embeddings",))


def test_a_hosted_server_and_its_key(start, init, tmp_path):
    """The mock is the HTTP proxy, so the hosted name is never looked up."""
    big = {"id": "maker/big", "context_length": 200_000, "supported_parameters": ["tools"]}
    big |= {"pricing": {"prompt": "0.0000025", "completion": "0.00001"}, "meta": "other"}
    hosted = start(Program({"/api/v1/models": listing(big, *(f"m{n}" for n in range(20)))}))
    local = start(LlamaServer("local", 8, 8192))
    hosted.key, url = "sk-secret", "http://llm.example/api/v1"
    env = {"http_proxy": hosted.url, "no_proxy": "", "NO_PROXY": "", "KEY": hosted.key}

    assert "--api-key-env" in refused("init", url, env=env, cwd=tmp_path)
    assert "--models" in refused("init", url, "--api-key-env", "KEY", env=env, cwd=tmp_path)
    done = init(local.url, url, "--api-key-env", f"{url}=KEY", "--models", f"{url}=*/BIG", env=env)
    assert done.policy["targets"]["big"] == {
        "url": "http://llm.example/api",
        "model": "maker/big",
        "aliases": ["maker/big"],
        "api_key_env": "KEY",
        "apis": ["chat"],
        "context": 200_000,
        "tools": True,
        "price": {"input": 2.5, "output": 10},
        "last_resort": False,
    }
    assert done.rows == {"code": "local", "prose": "local", "short": "local", "long_doc": "big"}
    assert done.policy["classes"]["code"]["escalate_to"] == "big"
    assert "paid, and stuck code, prose, short work escalates to it" in done.stdout
    assert '"budget": {' in done.stdout
    assert not any(key for _, _, key in local.seen)
    assert not any(body for _, body, _ in hosted.seen)  # nothing that could be billed
    assert hosted.key not in done.stdout + json.dumps(done.policy)


def test_no_file_is_overwritten_unasked(start, init, tmp_path):
    llama, path = start(LlamaServer("a\x1b[2J", 1, 2048)), tmp_path / "policy.json"
    path.write_text("mine")
    assert "--force" in refused("init", llama.url, cwd=tmp_path) and not llama.seen
    assert "nothing was written" in refused(
        "init", f"127.0.0.1:{free_port()}", "--force", cwd=tmp_path
    )
    assert path.read_text() == "mine"
    done = init(llama.url, "--force")
    assert done.policy["default"] == "a-2j" and "\x1b" not in done.stdout


def test_a_key_goes_only_where_it_is_meant(tmp_path):
    urls = [f"127.0.0.1:{free_port()}" for _ in range(2)]
    assert "which server" in refused("init", *urls, "--api-key-env", "KEY", cwd=tmp_path)
    assert "sk-abc" not in refused("init", urls[0], "--api-key-env", "sk-abc", cwd=tmp_path)


@pytest.mark.parametrize(
    ("page", "problem"),
    [
        (b"<html>", "not as an LLM server does"),
        (b"[" * 100_000, "not as an LLM server does"),
        ({"data": 3}, "not as an LLM server does"),
        (b" " * (33 << 20), "over 32 MiB"),
        (error(503, "Loading model"), "503: Loading model"),
        ((307, b""), "redirects"),
        (None, "404"),
    ],
    ids=range(7),
)
def test_other_programs_get_a_clear_message(start, page, problem):
    other, elsewhere = start(Program({"/v1/models": page})), start(Ollama(LIBRARY))
    other.header = f"{elsewhere.url}/v1/models"
    assert problem in discovered(other).problem and not elsewhere.seen


def test_a_route_that_breaks_on_an_empty_request_costs_only_itself(start):
    plain = start(Program({"/v1/models": listing("a", "text-embedding-3", "whisper-1")}))
    plain.routes, plain.generate = (
        ("/v1/chat/completions", "/v1/messages"),
        lambda body: body["model"],
    )
    assert [served.apis for served in models_of(plain).values()] == [
        ("chat",),
        ("embeddings",),
        ("audio",),
    ]


def test_addresses_as_people_give_them():
    for given, expected in {
        "localhost:11434": "http://localhost:11434",
        " http://[::1]:8000/v1/chat/completions ": "http://[::1]:8000",
        "gpu.example:8000/v1/models": "http://gpu.example:8000",
        "llm.example/v1beta/openai/": "https://llm.example/v1beta/openai",
        "https://llm.example/v1?key=a": "https://llm.example?key=a",
        "http://models": "http://models",
        "v1": "http://v1",
        "a.example/openai/deployments/models?api-version=1": (
            "https://a.example/openai/deployments/models?api-version=1"
        ),
    }.items():
        assert base_url(given) == expected


def test_sizes_in_names():
    sizes = {"134.52M": 134.52e6, "mixtral:8x7b": 56e9, "Qwen2.5-7B-Instruct-1M": 7e9}
    sizes |= {"gemma3n:e4b": 4e9, "gpt-4o": None, "Q4_K_M": None, "x-4bit": None}
    assert {name: parameters_in(name) for name in sizes} == sizes


def test_llama_swap_is_never_made_to_load_a_model(start, init):
    small = {"id": "qwen3-4b", "context_length": 9000, "meta": {"llamaswap": {"aliases": ["fast"]}}}
    entries = [small, {"id": "qwen3-32b"}, {"id": "nomic-embed"}]
    swap = start(LlamaSwap(entries, loaded={"qwen3-32b": props(16_384, tools=True)}))
    done = init(swap.url)
    large, small, embedder = done.policy["targets"].values()
    assert "Found llama-swap" in done.stdout and embedder["apis"] == ["embeddings"]
    assert (large["context"], large["apis"]) == (16_384, ["chat", "completions", "messages"])
    assert (small["context"], small["aliases"]) == (9000, ["fast"])
    assert {path.split("/")[2] for path, _, _ in swap.seen if "upstream" in path} == {"qwen3-32b"}


def test_a_version_route_alone_does_not_make_a_server_ollama(start):
    other = start(Program({"/v1/models": listing("a"), "/api/version": {"version": "1"}}))
    assert list(models_of(other)) == ["a"]


@pytest.mark.parametrize(("cursor", "read"), [("after_id", 5), ("after", 5), ("unknown", 2)])
def test_every_page_of_a_list_is_read(start, cursor, read):
    assert list(models_of(start(Paged([*"abcde"], cursor)))) == [*"abcde"[:read]]


def test_a_model_may_speak_only_responses(start):
    listed = {"id": "other", "supported_endpoints": ["/responses", "ws:/responses"]}
    names = ("gpt-5.1-codex-max", "o3-pro", "gpt-5", "openai/gpt-5-codex", "gemini-2.5-pro")
    server = start(Program({"/v1/models": listing(listed, *names)}))
    server.routes = ("/v1/chat/completions", "/v1/responses")
    found = [name for name, each in models_of(server).items() if each.apis == ("responses",)]
    assert found == ["other", "gpt-5.1-codex-max", "o3-pro"]


def test_an_azure_deployment(start, init, tmp_path):
    azure, env = start(Azure()), {"KEY": Azure.key}
    base, query = f"{azure.url}/openai/deployments/gpt-4o", "?api-version=2024-10-21"
    flags = {"env": env, "cwd": tmp_path}
    assert "api-version" in refused("init", base, "--api-key-env", "KEY", **flags)
    assert "does not exist" in refused("init", f"{base}x{query}", "--api-key-env", "KEY", **flags)
    done = init(f"{base}/chat/completions{query}", "--api-key-env", f"{base}=KEY", env=env)
    assert done.policy["targets"]["gpt-4o"]["price"]["input"] > 0
    arguments = "--route-policy", tmp_path / "policy.json", *fake()
    with Server(*arguments, env=env) as server:
        assert call(server, "/v1/chat/completions", chat("Hello")).status == 200
    assert turnout("doctor", "--strict", *arguments, env=env).returncode == 0


@pytest.mark.parametrize(
    ("pricing", "price"),
    [
        ({"prompt": "0.00015", "completion": "0.0006"}, Price(150, 600)),
        (
            {"prompt": 0.104, "completion": 0.416, "input_cache_read": 0.01},
            Price(0.104, 0.416, 0.01),
        ),
        ({"input": 3, "output": 15, "hourly": 0}, Price(3, 15)),
        ({"input": "1e-6", "output": "5e-6", "input_cache_write": "2e-6"}, Price(1, 5, None, 2)),
        ({"prompt": "0", "completion": "0"}, Price(0, 0)),
        ({"input": 0, "output": 0, "hourly": 0}, None),
        ({"prompt": "-1", "completion": "-1"}, None),
        ({"prompt": "nan", "completion": 1}, None),
        ({}, None),
    ],
)
def test_listed_prices_become_prices_for_a_million_tokens(start, pricing, price):
    server = start(Program({"/v1/models": listing({"id": "a", "pricing": pricing})}))
    assert models_of(server)["a"].price == price


@pytest.fixture
def hosted(start, monkeypatch):
    """The mock is the HTTP proxy, so the hosted name is never looked up."""
    server = start(Program({"/v1/models": listing("claude-sonnet-4-5", "in-house")}))
    for name, value in {"http_proxy": server.url, "no_proxy": "", "NO_PROXY": ""}.items():
        monkeypatch.setenv(name, value)
    server.url = "http://llm.example"
    return server


def test_a_hosted_model_gets_a_bundled_price_or_none(hosted, start):
    known, unknown = models_of(hosted).values()
    price = known.price
    assert 0 < price.cached_input < price.input < price.cache_write < price.output
    assert unknown.price is None
    local = start(Program({"/v1/models": listing(known.name)}))
    assert models_of(local)[known.name].price is None


def findings(targets, **fields):
    text = json.dumps({"default": next(iter(targets)), "classes": {}, "targets": targets} | fields)
    found = uvloop.run(check_policy(compile_policy(text.encode(), ("code", "prose", "short"), [])))
    assert "hunter22" not in str(found)
    return [f"{kind} {text}" for kind, text in found if kind != "target"]


def test_doctor_flags_a_missing_or_too_large_context(start, policy):
    url = start(Ollama(LIBRARY)).url
    small = {"url": url, "model": "llama3.2:1b", "tools": False, "images": False}
    targets = {"a": small, "b": small | {"context": 131_072}, "c": small | {"context": 4096}}
    flags = policy(default="a", targets=targets)
    done = turnout("doctor", *flags, *fake())
    problems = [line for line in done.stdout.splitlines() if line.startswith("problem")]
    assert done.returncode == 0 and len(problems) == 2
    assert 'a: "context" is missing' in problems[0] and 'b: "context" is too large' in problems[1]
    assert all(line.endswith('Set "context": 4096') for line in problems)
    flags = policy(default="c", targets={"c": targets["c"]}, keys={"ci": {"env": "UNSET"}})
    done = turnout("doctor", "--strict", *flags, *fake())
    assert done.returncode == 1 and "keys.ci: the variable UNSET is not set" in done.stdout


def test_doctor_compares_each_target_with_its_server(start):
    ollama, llama = start(Ollama(LIBRARY)), start(LlamaServer("a.gguf", 7, 8192, tools=True))
    vllm, down = start(Vllm("main", "main", 8192)), f"http://me:hunter22@127.0.0.1:{free_port()}"
    fine = {"context": 4096, "images": False}
    for words, target in {
        "takes no tools": {"url": ollama.url, "model": "gemma3", "context": 4096},
        'no model "gemma"; it has ': {"url": ollama.url, "model": "gemma"},
        '"model" is missing': {"url": vllm.url} | fine,
        '"apis" has ollama': {"url": llama.url, "apis": ["chat", "ollama"]} | fine,
        "cannot connect": {"url": [llama.url, down]} | fine,
        "UNSET holds no key": {"url": llama.url, "api_key_env": "UNSET"},
        '"context" is missing; see its command': {"url": down, "command": ["false"]},
    }.items():
        (finding,) = findings({"a": target})
        assert finding.startswith("problem") and words in finding
    assert ollama.loads == ["gemma3:latest"]


def test_doctor_finds_missing_and_wrong_prices(hosted):
    known = {"url": hosted.url, "model": "claude-sonnet-4-5"}
    unknown, budget = known | {"model": "in-house"}, {"budget": {"day": 1}}
    keys = {"keys": {"ci": {"env": "CI_KEY"} | budget}}
    for target, fields, start_of_line, end in [
        (known, {}, "note a: it is hosted", "from genai-prices)"),
        (
            known | budget | {"price": {}},
            {},
            "problem a: its budget cannot hold",
            "from genai-prices)",
        ),
        (unknown, keys, "problem a: without a price, the budget of the key ci", 'Add "price"'),
        (known | {"price": {"input": 104_000}}, {}, 'problem a: "price" is not for', ")"),
    ]:
        (finding,) = findings({"a": target}, **fields)
        assert finding.startswith(start_of_line) and finding.endswith(end)
    assert not findings({"a": known | budget | {"price": {"input": 2, "output": 9}}}, **keys)


def test_doctor_says_how_to_mend_a_policy_that_leans_on_a_tiny_model(start):
    tiny, coder = start(LlamaServer("t", 0.6, 4096)), start(LlamaServer("c", 30, 4096))
    fine = {"context": 4096, "images": False, "tools": False}
    targets = {"tiny": {"url": tiny.url} | fine, "coder": {"url": coder.url} | fine}
    rows = {"prose": {"device": "tiny"}, "short": {"device": "tiny"}, "code": {"device": "coder"}}
    default, prose = findings(targets, classes=rows)
    assert default.endswith('Set "default" to "coder"') and 'row prose to "coder"' in prose


def test_doctor_tries_the_state_file_without_making_or_harming_one(tmp_path):
    (other := tmp_path / "notes").write_text("These are somebody's notes, not a database.")
    for path, status in ((tmp_path / "new/state", 0), (other, 1), (other / "state", 1)):
        done = turnout("doctor", "--strict", "--state-file", path, *fake())
        assert done.returncode == status == ("cannot open the state file" in done.stdout)
    assert [*tmp_path.iterdir()] == [other] and other.read_text().endswith("database.")
