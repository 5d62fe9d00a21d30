"""The LLM APIs, one module for each: routes, requests, replies, events and errors."""

from .api import (
    EFFORT_FIELD,
    REASONING_FIELD,
    TOO_LONG,
    TRANSLATED,
    Api,
    ApiName,
    Basis,
    Endpoint,
    Rewriter,
)
from .chat import without_usage_event
from .deltas import Reply, ToolCall, Usage
from .reader import ReplyReader, signatures
from .registry import (
    APIS,
    ENDPOINTS,
    conversation_endpoint,
    detect_api,
    output_schema,
    tools_of,
    without_signed_reasoning,
)

__all__ = [
    "APIS",
    "EFFORT_FIELD",
    "ENDPOINTS",
    "REASONING_FIELD",
    "TOO_LONG",
    "TRANSLATED",
    "Api",
    "ApiName",
    "Basis",
    "Endpoint",
    "Reply",
    "ReplyReader",
    "Rewriter",
    "ToolCall",
    "Usage",
    "conversation_endpoint",
    "detect_api",
    "output_schema",
    "signatures",
    "tools_of",
    "without_signed_reasoning",
    "without_usage_event",
]
