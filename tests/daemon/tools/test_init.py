"""`turnout init`, and `turnout doctor` against live servers."""

import json
import random
from contextlib import ExitStack

import pytest
import uvloop
from fake_backend import free_port
from fake_programs import (
    LlamaRouter,
    LlamaServer,
    LmStudio,
    Ollama,
    Program,
    Vllm,
    error,
    listing,
    model,
    props,
)
from harness import Server, call, chat, fake, refused, turnout

from turnout.daemon.cli.init import _base_url
from turnout.daemon.tools.discovery import planning, servers
from turnout.daemon.tools.discovery.checking import check
from turnout.daemon.tools.discovery.offer import Offer, parameters_in
from turnout.router.policy.compiler import compile_policy
from turnout.router.policy.target import Target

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


def surveyed(program):
    (server,) = uvloop.run(servers.survey([servers.Site(program.url)], lambda *_: True))
    return server


def offers(program):
    server = surveyed(program)
    assert server.problem is None
    return {offer.model: offer for offer in server.offers}


def test_the_policy_works_as_it_stands(start, init, tmp_path, encoder):
    ollama = start(Ollama(LIBRARY))
    llama = start(LlamaServer("/models/Mistral-7B.gguf", 7.2, 65_536, tools=True))
    vllm = start(Vllm("main", "Qwen/Qwen3-32B", 32_768))
    down = f"127.0.0.1:{free_port()}"
    done = init(ollama.url.removeprefix("http://"), down, llama.url, f"{vllm.url}/v1/")

    assert f"{down} is left out: cannot connect (Connection refused)" in done.stderr
    expected = {"code": "qwen2.5-coder-7b", "short": "llama3.2-1b", "long_doc": "mistral-7b"}
    assert done.rows == expected | {"prose": "main"} and done.policy["default"] == "main"
    assert all(row["why"] in done.stdout for row in done.policy["classes"].values())
    assert done.policy["long_requests"] == "read"
    for words in ("turnout serve --route-policy policy.json", "OPENAI_BASE_URL=", "OLLAMA_HOST="):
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
def test_ollama_s_context_is_the_one_that_it_serves(start, default, loads, contexts):
    models = {"tiny": model(0.1, 2048), "small": model(1, 8192), "large": model(70, 131_072)}
    ollama = start(Ollama(models | {"own": model(3, 9000, num_ctx=50_000)}, default))
    ollama.running = {"tiny": 512}  # as some client asked for it
    found = offers(ollama)
    assert [found[name].context for name in ollama.models] == contexts
    assert ollama.loads == loads and list(ollama.running) == ["tiny"]
    assert found["large"].assumed == (default is None)


def test_an_ollama_that_loads_nothing_is_judged_by_what_it_is_running(start):
    ollama = start(Ollama({"small": model(1, 8192), "large": model(70, 131_072)}))
    ollama.running, ollama._load = {"large": 2048}, lambda *_: error(503, "busy")
    assert [offer.context for offer in offers(ollama).values()] == [4096, 2048]


def test_ollama_s_odd_models(start, init):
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
    assert targets["giant-cloud"]["context"] == 163_840 and "giant:cloud" not in ollama.loads
    assert "Note on giant-cloud: it is hosted, and gets code, prose, long_doc" in done.stdout


def test_llama_server(start):
    llama = start(LlamaServer("a.gguf", 7, 2048, vision=True))
    llama.pages["/props"]["chat_template_caps"]["style"] = "not a flag"
    llama.pages["/infill"] = error(400, '"input_prefix" is required')
    offer = offers(llama)["a.gguf"]
    assert (offer.context, offer.tools, offer.images) == (2048, False, True)
    assert offer.apis == ("chat", "completions", "responses", "messages", "infill")
    assert not offer.reserves_output
    llama.pages["/v1/embeddings"] = error(400, '"input" must be provided')
    assert offers(llama)["a.gguf"].apis == (*offer.apis[:-1], "embeddings", "infill")
    llama.generate = lambda _: error(500, "it computes no logits")
    assert offers(llama)["a.gguf"].apis == ("embeddings",)
    llama.key = "secret"
    assert "API key" in surveyed(llama).problem

    arguments = {"a": "", "b": "--ctx-size 4096 --parallel 2", "c": "", "d": "--embeddings"}
    found = offers(start(LlamaRouter(arguments, {"a": props(8192, tools=True)})))
    assert [(o.context, o.tools, o.apis[0]) for o in found.values()] == [
        *((8192, True, "chat"), (2048, None, "chat")),
        *((None, None, "chat"), (None, None, "embeddings")),
    ]


@pytest.mark.parametrize(("tools", "images"), [(True, False), (False, True)])
def test_vllm(start, tools, images):
    vllm = start(Vllm("main", "Qwen/Qwen3-30B-A3B", 20_000, tools, images))
    offer = offers(vllm)["main"]
    assert (offer.context, offer.parameters) == (20_000, 30e9) and offer.reserves_output
    assert (offer.tools, offer.images) == (tools, images)
    assert offer.apis == ("chat", "completions", "responses")
    assert all(body["max_tokens"] == 1 for _, body, _ in vllm.seen if body)
    vllm.pages["/v1/embeddings"] = error(400, "input is required")
    vllm.generate = lambda _: error(429, "busy")
    assert offers(vllm)["main"].converses
    vllm.routes = ("/v1/embeddings",)
    assert offers(vllm)["main"].apis == ("embeddings",)


def test_lm_studio_s_two_lists_agree(start):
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
        gemma, qwen, nomic = offers(start(LmStudio(pages))).values()
        assert (gemma.context, gemma.tools, gemma.images) == (12_000, False, True)
        assert (qwen.context, qwen.tools, qwen.images) == (4096, True, False) and qwen.assumed
        assert (qwen.apis, nomic.apis) == (("chat", "completions", "responses"), ("embeddings",))
    early = start(LmStudio({"/api/v0/models": listing(old[0] | longest)}))
    assert offers(early)["gemma-4b"].tools is None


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
        (b" " * (17 << 20), "over 16 MiB"),
        (error(503, "Loading model"), "503: Loading model"),
        ((307, b""), "redirects"),
        (None, "404"),
    ],
    ids=range(7),
)
def test_other_programs_get_a_clear_message(start, page, problem):
    other, elsewhere = start(Program({"/v1/models": page})), start(Ollama(LIBRARY))
    other.header = f"{elsewhere.url}/v1/models"
    assert problem in surveyed(other).problem and not elsewhere.seen


def test_a_route_that_breaks_on_an_empty_request_costs_only_itself(start):
    plain = start(Program({"/v1/models": listing("a", "text-embedding-3", "whisper-1")}))
    plain.routes, plain.generate = (
        ("/v1/chat/completions", "/v1/messages"),
        lambda body: body["model"],
    )
    assert [offer.apis for offer in offers(plain).values()] == [("chat",), ("embeddings",), ()]


def test_addresses_as_people_give_them():
    for given, expected in {
        "localhost:11434": "http://localhost:11434",
        " http://[::1]:8000/v1/chat/completions ": "http://[::1]:8000",
        "gpu.example:8000/v1/models": "http://gpu.example:8000",
        "llm.example/v1beta/openai/": "https://llm.example/v1beta/openai",
        "https://llm.example/v1?key=a": "https://llm.example?key=a",
        "http://models": "http://models",
        "v1": "http://v1",
    }.items():
        assert _base_url(given) == expected


def test_sizes_in_names():
    sizes = {"134.52M": 134.52e6, "mixtral:8x7b": 56e9, "Qwen2.5-7B-Instruct-1M": 7e9}
    sizes |= {"gemma3n:e4b": 4e9, "gpt-4o": None, "Q4_K_M": None, "x-4bit": None}
    assert {name: parameters_in(name) for name in sizes} == sizes


def test_any_offers_give_a_policy_that_compiles_with_no_warning():
    rng, built_in = random.Random(0), {"version": 1, "min_confidence": 0.16, "rules": []}
    names = [
        "auto",
        "a",
        "A",
        "a-2",
        "x/a",
        "a:latest",
        "coder",
        "a-base",
        " a",
        "/",
        "模型",
        "a\n",
    ]
    for _ in range(300):
        found = [
            servers.Server(
                servers.Site(url),
                "vLLM",
                tuple(
                    Offer(
                        model=name,
                        apis=("chat",),
                        context=rng.choice([None, 4096]),
                        parameters=rng.choice([None, 1e9, 7e9]),
                    )
                    for name in rng.sample(names, rng.randint(1, 4))
                ),
            )
            for url in ("http://one", "http://two", "https://llm.example")[: rng.randint(1, 3)]
        ]
        ranked, warnings = planning.backends(found), []
        fields = planning.policy(ranked, planning.choose(ranked), built_in)
        policy = compile_policy(json.dumps(fields).encode(), ("code", "prose", "short"), warnings)
        assert not warnings and "auto" not in policy.names
        served = {(url, target.model) for target in policy.targets.values() for url in target.urls}
        assert served == {(s.site.url, offer.model) for s in found for offer in s.offers}
        assert not any(t.last_resort for t in policy.targets.values() if "example" in str(t.urls))


@pytest.mark.parametrize(("other", "default"), [(1e9, "untold"), (7e9, "other")])
def test_a_model_of_untold_size_beats_only_small_ones(other, default):
    sizes = {"untold": None, "other": other}
    both = [Offer(model=name, apis=("chat",), parameters=n) for name, n in sizes.items()]
    choices = planning.choose(
        planning.backends([servers.Server(servers.Site("http://a"), "", both)])
    )
    assert (choices["prose"].backend.name, choices["short"].backend.name) == (default, "other")


def test_servers_that_offer_a_model_alike_are_its_replicas(start):
    programs = [start(LlamaServer("a", 7, context)) for context in (8192, 4096, 8192)]
    first, second = planning.backends(map(surveyed, programs))
    assert first.urls == [programs[0].url, programs[2].url] and second.name == "a-2"


def test_doctor_flags_a_missing_or_too_large_context(start, policy):
    url = start(Ollama(LIBRARY)).url
    small = {"url": url, "model": "llama3.2:1b", "tools": False, "images": False}
    targets = {"a": small, "b": small | {"context": 131_072}, "c": small | {"context": 4096}}
    flags = policy(default="a", targets=targets)
    done = turnout("doctor", *flags, *fake())
    problems = [line for line in done.stdout.splitlines() if line.startswith("problem")]
    assert done.returncode == 0 and len(problems) == 2
    assert 'a: "context" is missing' in problems[0] and 'b: "context" is too large' in problems[1]
    assert all(line.endswith('silently cut. Set "context": 4096') for line in problems)
    assert turnout("doctor", "--strict", *flags, *fake()).returncode == 1


def test_doctor_checks_the_context_of_a_target_with_no_model_or_not_yet_started(start):
    url, down = start(Vllm("main", "main", 20_000)).url, f"http://127.0.0.1:{free_port()}"
    targets = {"a": Target(url=url, context=30_000), "b": Target(url=down, command=("false",))}
    a, b = (str(each.problems) for each in uvloop.run(check(targets)))
    assert '"context" is too large' in a and '"context" is missing' in b


def test_doctor_s_other_findings(start):
    ollama, llama = start(Ollama(LIBRARY)), start(LlamaServer("a.gguf", 7, 8192, tools=True))
    down, fine = f"http://me:hunter22@127.0.0.1:{free_port()}", {"context": 4096, "images": False}
    cases = {
        "takes no tools": Target(url=ollama.url, model="gemma3", context=4096),
        'no model "gemma"; it has ': Target(url=ollama.url, model="gemma"),
        '"model" is missing': Target(url=start(Vllm("main", "main", 8192)).url, **fine),
        '"apis" has ollama': Target(url=llama.url, apis=("chat", "ollama"), **fine),
        "cannot connect": Target(url=llama.url, replicas=(down,), **fine),
        "UNSET holds no key": Target(url=llama.url, api_key_env="UNSET"),
    }
    checkups = uvloop.run(
        check(cases | {"on demand": Target(url=down, command=("false",), **fine)})
    )
    problems = [(each.target, problem) for each in checkups for problem in each.problems]
    assert [words for words, problem in problems if words in problem] == list(cases)
    assert len(problems) == len(cases) and "hunter22" not in str(checkups)
    assert ollama.loads == ["gemma3:latest"]
