"""A scripted provider behind the SDK's real models. It is a transport, so nothing leaves the process."""

import json

import httpx2
from agents import OpenAIProvider, RunConfig
from openai import AsyncOpenAI


class Provider:
    """Gives its replies in turn. A reply is a list of items: text, (tool, arguments), or an item of the Responses API.

    Attributes:
        requests: The bodies of those that it has answered.
        is_flaky: Whether every other request meets an outage.
    """

    def __init__(self, replies, api="responses", *, is_flaky=False):
        self.requests, self.is_flaky = [], is_flaky
        self._replies, self._api, self._is_down = replies, api, False

    def config(self, **options):
        http = httpx2.AsyncClient(transport=httpx2.MockTransport(self._answer))
        client = AsyncOpenAI(api_key="none", base_url="http://provider.invalid/v1", http_client=http, max_retries=0)
        provider = OpenAIProvider(openai_client=client, use_responses=self._api == "responses")
        return RunConfig(model="gpt-test", model_provider=provider, **options)

    def _answer(self, request):
        self._is_down = self.is_flaky and not self._is_down
        if self._is_down:
            return httpx2.Response(503, json={"error": {"message": "The provider is down."}})
        self.requests.append(json.loads(request.content))
        turn = len(self.requests)
        items = [_item(item, f"{turn}_{number}") for number, item in enumerate(self._replies[turn - 1])]
        whole, events = (_response if self._api == "responses" else _completion)(items, turn)
        headers = {"x-request-id": f"req_{turn}"}
        if not self.requests[-1].get("stream"):
            return httpx2.Response(200, json=whole, headers=headers)
        text = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return httpx2.Response(200, text=text, headers=headers | {"content-type": "text/event-stream"})


def _item(item, name):
    if isinstance(item, str):
        content = [{"type": "output_text", "text": item, "annotations": []}]
        return {"type": "message", "id": f"msg_{name}", "role": "assistant", "status": "completed", "content": content}
    if isinstance(item, tuple):
        item = {"type": "function_call", "name": item[0], "arguments": json.dumps(item[1])}
    return {"id": f"item_{name}", **({"call_id": f"call_{name}"} if item["type"].endswith("_call") else {}), **item}


def _response(items, turn):
    thought = {"type": "reasoning", "id": f"rs_{turn}", "summary": [], "encrypted_content": "gAAAA"}
    usage = {"input_tokens": 9, "output_tokens": 4, "total_tokens": 13}
    usage |= {"input_tokens_details": {"cached_tokens": 2}, "output_tokens_details": {"reasoning_tokens": 3}}
    whole = {"id": f"resp_{turn}", "status": "completed", "output": [thought, *items], "usage": usage}
    return whole, [{"type": "response.completed", "response": whole, "sequence_number": 0}]


def _completion(items, turn):
    message = {"role": "assistant", "reasoning_content": "Let me see.", "content": None, "tool_calls": []}
    for index, item in enumerate(items):
        if item["type"] == "message":
            message["content"] = item["content"][0]["text"]
            continue
        call = {"index": index, "id": item["call_id"], "type": "function"}
        call["function"] = {"name": item["name"], "arguments": item["arguments"]}
        message["tool_calls"].append(call | {"extra_content": {"google": {"thought_signature": "c2ln"}}})
    usage = {"prompt_tokens": 9, "completion_tokens": 4, "total_tokens": 13}
    whole = {"id": f"chat_{turn}", "created": 1, "model": "gpt-test", "usage": usage}
    choice = {"index": 0, "finish_reason": "stop"}
    return whole | {"choices": [choice | {"message": message}]}, [whole | {"choices": [choice | {"delta": message}]}]
