"""A request's body as a worker sends it: the user's own, but for the little that a script cannot answer."""

import copy
import json

from workbench.engines.base import check_is_text
from workbench.text import json_value
from workbench.trace import Json
from workbench.wire.request import Request, plain_request
from workbench.wire.translate import body_for

# A script is one answer, with no probabilities, in a vocabulary of its own.
UNANSWERABLE = ("n", "logprobs", "top_logprobs", "logit_bias", "prompt_logprobs")
_PLAIN_TOOL = {"name": "tide", "description": "Tides.", "parameters": {"type": "object", "properties": {}}}
# An engine that turns this down has trouble with the model or its parsers, and not with the user's request.
PLAIN_REQUEST = plain_request([{"type": "function", "function": _PLAIN_TOOL}])


def replay_body(request: Request, api: str, takes_template_arguments: bool) -> Json:
    body = copy.deepcopy(body_for(request, api))
    if not request.messages:
        # Such a request only lists the tools. vLLM refuses an empty list, and gpt-oss's template a missing description.
        if not body.get("tools"):
            body.pop("tools", None)
        for tool in body.get("tools", ()):
            tool.get("function", tool).setdefault("description", "")
    switches = plain_request([], request.thinking).body.get("chat_template_kwargs")
    if switches and body.get("chat_template_kwargs") == switches and not takes_template_arguments:
        del body["chat_template_kwargs"]  # only our way to set thinking, and no cause to be refused
    body.pop("stream_options", None)  # which engines refuse where nothing is streamed
    return _answerable(body)


def exchange_body(sent: bytes) -> str:
    """What is no JSON object goes as it is, for the engine to refuse."""
    body = json_value(sent)
    return json.dumps(_answerable(body)) if isinstance(body, dict) else sent.decode("latin-1")


def _answerable(body: Json) -> Json:
    check_is_text(body)
    return {name: value for name, value in body.items() if name not in UNANSWERABLE} | {"model": "scripted"}
