"""LLM servers as they describe themselves.

Ollama and llama-server answer as 0.24 and build 9222 were seen to. vLLM and LM Studio are made
from their documentation, and llama-swap and Azure from their source and SDK.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

TEXT_ROUTES = ("/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages")


def error(status, message):
    return status, {"error": {"message": message}}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self, body=None):
        program, url = self.server, urlsplit(self.path)
        program.seen.append((url.path, body, self.headers.get("Authorization")))
        program.query = parse_qs(url.query)
        given = self.headers.get(program.key_header, "").removeprefix("Bearer ")
        key_is_wrong = program.key and given != program.key
        if key_is_wrong and url.path not in program.open_paths:
            status, reply = error(401, "Invalid API Key")
        elif url.path in program.routes and body is not None:
            status, reply = program.generate(body)
        else:
            status, reply = program.answer(url.path, body) or program.missing(url.path)
        data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Location" if status == 307 else "Content-Type", program.header)
        self.send_header("Content-Length", len(data))
        self.end_headers()
        self.wfile.write(data)

    def do_POST(self):
        self.do_GET(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))


class Program(ThreadingHTTPServer):
    """One with fixed `pages`, and chat."""

    routes, open_paths, key, header = TEXT_ROUTES[:1], (), None, "application/json"
    key_header = "Authorization"

    def __init__(self, pages=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.pages, self.seen = f"http://127.0.0.1:{self.server_port}", pages or {}, []

    def answer(self, path, body):
        page = self.pages.get(path)
        return page if isinstance(page, tuple | None) else (200, page)

    def missing(self, path):
        return 404, b"404 page not found"

    def generate(self, body):
        if "model" not in body:
            return error(400, "model is required")
        message = {"role": "assistant", "content": body["model"]}
        usage = {"prompt_tokens": 1200, "completion_tokens": 300}
        return 200, {"choices": [{"index": 0, "message": message}], "usage": usage}

    def handle_error(self, *_):
        pass

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def listing(*entries):
    return {"object": "list", "data": [{"id": e} if isinstance(e, str) else e for e in entries]}


def model(billions, trained, *can, **more):
    """One of Ollama's."""
    return {"billions": billions, "trained": trained, "can": can or ("completion",)} | more


class Ollama(Program):
    routes = TEXT_ROUTES

    def __init__(self, models, default=4096):
        super().__init__({"/api/version": {"version": "0.24.0"}, "/v1/models": listing(*models)})
        self.models, self.default, self.running, self.loads = models, default, {}, []

    def answer(self, path, body):
        if path == "/api/tags":
            return 200, {"models": [self._tag(name, own) for name, own in self.models.items()]}
        if path == "/api/ps":
            running = [{"name": name, "context_length": n} for name, n in self.running.items()]
            return 200, {"models": running}
        if path == "/api/show":
            own = self.models[body["model"]]
            info = {"general.architecture": "llama", "llama.context_length": own["trained"]}
            options = f"num_ctx      {own['num_ctx']}\n" if "num_ctx" in own else ""
            shown = {"model_info": info, "parameters": options + 'stop  "<|im_end|>"'}
            return 200, shown | {"capabilities": own["can"]}
        if path == "/api/generate":
            return self._load(body["model"], body.get("keep_alive") != 0)
        return super().answer(path, body)

    def _tag(self, name, own):
        details = {"parameter_size": f"{own['billions']:.1f}B"}
        remote = {"remote_host": own["remote_host"]} if "remote_host" in own else {}
        return {"name": name, "size": int(own["billions"] * 6e8), "details": details} | remote

    def _load(self, name, wanted):
        own = self.models[name]
        if own.get("broken"):
            return 500, {"error": "llama runner process has terminated"}
        self.running.pop(name, None)
        if wanted:
            self.loads.append(name)
            context = self.default and min(own.get("num_ctx", self.default), own["trained"])
            self.running[name] = context
        return 200, {"model": name, "response": "", "done": True}


def props(context, tools=False, vision=False):
    return {
        "default_generation_settings": {"params": {}, "n_ctx": context},
        "modalities": {"vision": vision, "audio": False},
        "chat_template_caps": {"supports_tools": tools},
    }


class LlamaServer(Program):
    routes, open_paths = TEXT_ROUTES, ("/v1/models",)

    def __init__(self, name, billions, context, **abilities):
        meta = {"n_ctx_train": 131_072, "n_params": int(billions * 1e9)}
        unsupported = error(501, "This server does not support that")
        super().__init__(
            {
                "/v1/models": listing({"id": name, "owned_by": "llamacpp", "meta": meta}),
                "/props": props(context, **abilities),
            }
            | dict.fromkeys(("/v1/embeddings", "/v1/rerank", "/infill"), unsupported)
        )


class LlamaRouter(Program):
    routes = (*TEXT_ROUTES, "/v1/embeddings", "/v1/rerank", "/infill")

    def __init__(self, arguments, loaded):
        entries = [
            {"id": name, "owned_by": "llamacpp", "status": {"args": words.split()}}
            for name, words in arguments.items()
        ]
        super().__init__({"/v1/models": listing(*entries)})
        self.loaded = loaded

    def answer(self, path, body):
        if path != "/props":
            return super().answer(path, body)
        assert self.query["autoload"] == ["false"]
        found = self.loaded.get(self.query["model"][0])
        return (200, found) if found else error(400, "model is not loaded")


class Vllm(Program):
    routes = TEXT_ROUTES[:3]

    def __init__(self, name, root, context, tools=True, images=False):
        card = {"id": name, "owned_by": "vllm", "root": root, "parent": None}
        super().__init__({"/v1/models": listing(card | {"max_model_len": context})})
        self.tools, self.images = tools, images

    def generate(self, body):
        if body.get("tools") and not self.tools:
            return error(400, '"auto" tool choice requires --enable-auto-tool-choice')
        if "image_url" in json.dumps(body) and not self.images:
            return error(400, "it is not a multimodal model")
        return super().generate(body)


class LmStudio(Program):
    routes = TEXT_ROUTES[:3]

    def missing(self, path):
        return 200, {"error": f"Unexpected endpoint or method. (GET {path})"}


class LlamaSwap(Program):
    """Any request under /upstream would start that model, so `loaded` lists the ones allowed."""

    routes = TEXT_ROUTES

    def __init__(self, entries, loaded):
        running = [{"model": name, "state": "ready"} for name in loaded]
        pages = {
            "/v1/models": listing(*(entry | {"owned_by": "llama-swap"} for entry in entries)),
            "/api/version": {"version": "200", "commit": "abc", "build_date": "unknown"},
            "/running": {"running": running},
        }
        for name, page in loaded.items():
            pages[f"/upstream/{name}/props"] = page
            pages[f"/upstream/{name}/v1/messages"] = error(400, "messages is required")
        super().__init__(pages)


class Paged(Program):
    def __init__(self, names, cursor):
        super().__init__()
        self.names, self.cursor = names, cursor

    def answer(self, path, body):
        if path != "/v1/models":
            return None
        after = self.query.get(self.cursor)
        rest = self.names[self.names.index(after[0]) + 1 :] if after else self.names
        return 200, listing(*rest[:2]) | {"has_more": len(rest) > 2, "last_id": rest[:2][-1]}


class Azure(Program):
    key, key_header = "azure-key", "api-key"
    routes = ("/openai/deployments/gpt-4o/chat/completions",)

    def generate(self, body):
        if "api-version" not in self.query:
            return error(404, "Resource not found")
        return super().generate({"model": "gpt-4o"} if body else {})

    def missing(self, path):
        return error(404, "The API deployment for this resource does not exist.")
