#!/usr/bin/env python3
"""Have the real Granite 3.1 complete a tool loop through the official clients. Usage: check_tool_loop.py BINARY [FLAG...]

The loop runs through `openai`'s chat and responses calls and through `anthropic`, whole and streamed. No call is forced.
The model is greedy, so all six must give the same answer. The flags go to `corewise serve`.
"""

import json
import sys
from collections.abc import Callable
from typing import Any

import anthropic
import openai
from replica import GRANITE, TIMEOUT, Json, serve

KEY = "test-key"
QUESTION: Json = {"role": "user", "content": "What is the weather in Paris?"}
TOOL: Json = {"name": "get_weather", "description": "Get the current weather in a city"}
SCHEMA: Json = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
LIMIT = 40
# Strict validation makes a client check every response against its own types.
OPTIONS: Json = {"api_key": KEY, "max_retries": 0, "timeout": TIMEOUT, "_strict_response_validation": True}


def run_tool(name: str, arguments: object) -> str:
    assert (name, arguments) == (TOOL["name"], {"city": "Paris"}), (name, arguments)
    return json.dumps({"temperature": "17 C", "sky": "sunny"})


def through_chat(client: Any, stream: bool) -> str:
    def ask(messages: list[Any]) -> Any:
        tools = [{"type": "function", "function": TOOL | {"parameters": SCHEMA}}]
        fields = {"model": GRANITE, "messages": messages, "tools": tools, "temperature": 0, "max_tokens": LIMIT}
        if not stream:
            return client.chat.completions.create(**fields).choices[0]
        with client.chat.completions.stream(**fields) as events:
            return events.get_final_completion().choices[0]

    first = ask([QUESTION])
    [call] = first.message.tool_calls
    assert first.finish_reason == "tool_calls" and not first.message.content, first
    result = run_tool(call.function.name, json.loads(call.function.arguments))
    last = ask([QUESTION, first.message, {"role": "tool", "tool_call_id": call.id, "content": result}])
    assert last.finish_reason == "stop", last
    return str(last.message.content)


def through_responses(client: Any, stream: bool) -> str:
    def ask(items: list[Any]) -> Any:
        tools = [TOOL | {"type": "function", "parameters": SCHEMA}]
        fields = {"model": GRANITE, "input": items, "tools": tools, "temperature": 0, "max_output_tokens": LIMIT}
        if not stream:
            return client.responses.create(**fields)
        with client.responses.stream(**fields) as events:
            return events.get_final_response()

    [call] = ask([QUESTION]).output
    result = run_tool(call.name, json.loads(call.arguments))
    last = ask([QUESTION, call, {"type": "function_call_output", "call_id": call.call_id, "output": result}])
    assert last.status == "completed", last
    return str(last.output_text)


def through_messages(client: Any, stream: bool) -> str:
    def ask(messages: list[Any]) -> Any:
        prompt = {"model": GRANITE, "messages": messages, "tools": [TOOL | {"input_schema": SCHEMA}]}
        fields = prompt | {"max_tokens": LIMIT, "extra_body": {"temperature": 0}}
        if stream:
            with client.messages.stream(**fields) as events:
                answer = events.get_final_message()
        else:
            answer = client.messages.create(**fields)
        counted = client.messages.count_tokens(**prompt).input_tokens
        assert counted == answer.usage.input_tokens + answer.usage.cache_read_input_tokens, (counted, answer)
        return answer

    first = ask([QUESTION])
    [call] = first.content
    assert first.stop_reason == "tool_use", first
    result = {"type": "tool_result", "tool_use_id": call.id, "content": run_tool(call.name, call.input)}
    last = ask([QUESTION, {"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}])
    assert last.stop_reason == "end_turn", last
    return str(last.content[0].text)


def check_refused(expected: type[Exception], words: str, request: Callable[[], object]) -> None:
    try:
        request()
    except expected as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no error with {words!r}")


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    with serve(sys.argv[1], "-m", GRANITE, "--api-key", KEY, *sys.argv[2:]) as server:
        url = f"http://127.0.0.1:{server.port}"
        gpt: Any = openai.OpenAI(
            base_url=f"{url}/v1", http_client=openai.DefaultHttpxClient(trust_env=False), **OPTIONS
        )
        claude: Any = anthropic.Anthropic(
            base_url=url, http_client=anthropic.DefaultHttpxClient(trust_env=False), **OPTIONS
        )
        loops = [(through_chat, gpt), (through_responses, gpt), (through_messages, claude)]
        [answer] = {loop(client, stream) for loop, client in loops for stream in (False, True)}
        assert "17" in answer and "sunny" in answer, answer

        stateful = {"model": GRANITE, "input": "And Rome?", "previous_response_id": "resp_1"}
        check_refused(openai.BadRequestError, "previous_response_id", lambda: gpt.responses.create(**stateful))
        stranger, question = claude.with_options(api_key="wrong"), {"model": GRANITE, "messages": [QUESTION]}
        check_refused(anthropic.AuthenticationError, "API key", lambda: stranger.messages.count_tokens(**question))
    print(f"openai {openai.__version__}, anthropic {anthropic.__version__}: {answer}")


if __name__ == "__main__":
    main()
