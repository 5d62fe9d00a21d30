"""Whose fault a target's error is, in the wordings of real servers."""

import json

import pytest

from turnout.daemon.targets.blame import blame, blame_inside
from turnout.daemon.targets.failures import Fault, Response

ERRORS = {
    Fault.OVERFLOW: [
        (400, "The input (9000 tokens) is longer than the model's context length (8192 tokens)."),
        (400, "the input length exceeds the context length"),
        (400, "prompt too long; exceeded max context length by 12 tokens"),
        (400, "The number of tokens to keep from the prompt is greater than the context length"),
        (400, "Trying to keep the first 9000 tokens when context the overflows. context length"),
        (400, "The input token count (1196265) exceeds the maximum number of tokens allowed"),
        (400, "the input token count is 106244 but model only supports up to 65536"),
        (400, "This model's maximum prompt length is 131072 but the request contains 537812"),
        (400, "Please reduce the length of the messages or completion."),
        (400, "Input is too long for requested model."),
        (400, "Range of input length should be [1, 98304]"),
        (400, "'max_tokens' is too large: 2000. This model's maximum context length is 4096"),
        (400, "Your request exceeded model token limit: 8192"),
        (400, "Messages have 130000 tokens, which exceeds the max limit of 127072 tokens."),
        (422, "`inputs` tokens + `max_new_tokens` must be <= 4096"),
        (500, "Context size has been exceeded."),
    ],
    Fault.TARGET: [
        (400, "Your credit balance is too low to access the API."),
        (400, "API key not valid. Please pass a valid API key."),
        (404, "model 'qwen3:8b' not found"),
        (404, "The model `big` does not exist or you do not have access to it."),
        (404, "model: big-1"),
        (400, "big is not a valid model ID"),
        (429, "Too many tokens, please wait before trying again."),
        (400, "Error code: 400 - {'error': {'message': 'Billing hard limit has been reached'}}"),
        (404, "No endpoints found for big/model."),
        *((status, "") for status in (302, 407, 410, 498, 522)),
    ],
    Fault.REQUEST: [
        (400, "Unrecognized request argument supplied: reasoning_effort"),
        (400, "Unsupported parameter: 'temperature' is not supported with this model."),
        (400, "max_tokens is too large: 32000. It supports at most 16384 completion tokens"),
        (400, "max_tokens: 32000 > 8192, which is the maximum allowed number of output tokens"),
        (400, "smollm2:135m does not support tools"),
        (400, "store: Extra inputs are not permitted"),
        (403, "Your input was flagged by moderation"),
        (413, "Request too large on tokens per minute (TPM): limit 6000, requested 9000"),
        (429, "Request too large for big on tokens per min (TPM): Limit 30000, Requested 41000."),
        (404, "No endpoints found that support image input"),
        (500, "image input is not supported - hint: you may need to provide the mmproj"),
    ],
    Fault.UNCLEAR: [
        (500, "Internal Server Error"),
        (
            500,
            """Failed to parse tools: key 'name' not found; tools = [{"a": "model not found"}]""",
        ),
        (500, "Failed to parse input at pos 0: Your credit balance is too low"),
    ],
    Fault.NO_ROUTE: [(404, "File Not Found"), (405, "Method Not Allowed")],
    None: [
        (400, "messages: at least one message is required"),
        (400, "Invalid value for 'temperature': must be at most 2"),
        (400, "An assistant message with 'tool_calls' must be followed by tool messages"),
        (400, "Invalid 'messages[1].name': string too long"),
        (422, "Field required"),
        (400, "Invalid tool_choice: billing"),
        (400, "Invalid schema for function 'get_credit_balance': it must be an object"),
        (400, "Invalid schema for function 'get_model': the definition is not found"),
    ],
}


def response(status, message, **more):
    return Response(status, {}, json.dumps({"error": {"message": message} | more}).encode())


@pytest.mark.parametrize(
    ("fault", "status", "message"), [(f, *each) for f, errors in ERRORS.items() for each in errors]
)
def test_each_error_is_blamed_on_the_right_party(fault, status, message):
    failure = blame(response(status, message))
    assert (failure and failure.fault) == fault


def test_a_model_that_only_the_client_named_is_no_sign_of_ill_health():
    assert blame(response(404, "model 'x' not found"), clients_model=True).fault is Fault.REQUEST


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"type": "overloaded_error"}, Fault.TARGET),
        ({"type": "invalid_request_error"}, Fault.REQUEST),
        ({"code": 500}, Fault.UNCLEAR),
        ({"code": "context_length_exceeded"}, Fault.OVERFLOW),
    ],
)
def test_an_error_inside_a_200_is_blamed_by_its_own_code(fields, fault):
    error = response(200, "no", **fields)
    assert blame_inside(error, error.body).fault is fault
