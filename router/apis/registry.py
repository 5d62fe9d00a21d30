"""All the APIs by name, and which of them a request body is in."""

from collections.abc import Mapping

from ..wire import Json
from .api import Api, ApiName, Drop, Endpoint, at, objects
from .by_model import Audio, Embeddings, Images, Infill, Rerank
from .chat import Chat, Completions
from .gemini import Gemini
from .messages import Messages
from .ollama import Ollama
from .responses import Responses

APIS: Mapping[ApiName, Api] = {
    "chat": Chat(),
    "completions": Completions(),
    "responses": Responses(),
    "messages": Messages(),
    "gemini": Gemini(),
    "ollama": Ollama(),
    "embeddings": Embeddings(),
    "rerank": Rerank(),
    "infill": Infill(),
    "audio": Audio(),
    "images": Images(),
}
ENDPOINTS = tuple(endpoint for api in APIS.values() for endpoint in api.endpoints)

OLLAMA_FIELDS = ("options", "keep_alive", "think", "format", "images", "raw", "template")
RESPONSES_FIELDS = ("input", "instructions", "previous_response_id", "conversation")
MESSAGES_FIELDS = ("system", "stop_sequences", "output_config", "anthropic_version")
MESSAGES_BLOCKS = ("tool_use", "tool_result", "image", "document", "thinking", "redacted_thinking")


def detect_api(body: Json) -> ApiName:
    """Tells the API from the body's shape. A body that is valid as chat is taken for chat."""
    if "contents" in body:
        return "gemini"
    if any(field in body for field in OLLAMA_FIELDS) and "input" not in body:
        return "ollama"
    if "messages" not in body:
        if any(field in body for field in RESPONSES_FIELDS):
            return "responses"
        return "chat" if "prompt" not in body else "ollama" if "system" in body else "completions"
    messages = [*objects(body["messages"])]
    if any("images" in message for message in messages):
        return "ollama"
    if (
        any(field in body for field in MESSAGES_FIELDS)
        or any("input_schema" in tool for tool in objects(body.get("tools")))
        or any(
            at(b, "type") in MESSAGES_BLOCKS for m in messages for b in objects(m.get("content"))
        )
    ):
        return "messages"
    return "chat"


def conversation_endpoint(api: ApiName, body: Json) -> Endpoint:
    """The route that such a body would be posted to."""
    generates = api == "ollama" and "messages" not in body
    return APIS[api].endpoints[1 if generates else 0]


def tools_of(api: ApiName, body: Json) -> dict[str, Json | None]:
    return APIS[api].tools(body)


def output_schema(api: ApiName, body: Json) -> Json | None:
    return APIS[api].output_schema(body)


def without_signed_reasoning(api: ApiName, body: Json, drop: Drop) -> Json:
    return APIS[api].without_signed_reasoning(body, drop)
