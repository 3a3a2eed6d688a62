#!/usr/bin/env python3
"""Drive `corewise serve` and the real SmolLM2 with the official openai client. Usage: check_openai.py BINARY

COREWISE_LLAMA_CPP names the folder with published chat templates. SmolLM2 was not trained on those, so the tool calls
here are forced ones.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import openai
from replica import SMOLLM2, TIMEOUT, Json, serve, variable

KEY = "test-key"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
PLACE = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 20}, "unit": {"enum": ["celsius", "fahrenheit"]}},
    "required": ["city", "unit"],
    "additionalProperties": False,
}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Gets the weather", "parameters": PLACE}}]


def connect(port: int, key: str = KEY) -> Any:
    # Strict validation makes the client check every response against its own types.
    url, direct = f"http://127.0.0.1:{port}/v1", openai.DefaultHttpxClient(trust_env=False)
    options: Json = {"max_retries": 0, "timeout": TIMEOUT, "_strict_response_validation": True}
    return openai.OpenAI(base_url=url, api_key=key, http_client=direct, **options)


def chat(client: Any, **fields: Any) -> Any:
    defaults = {"model": SMOLLM2, "messages": QUESTION, "temperature": 0, "max_completion_tokens": 16}
    return client.chat.completions.create(**(defaults | fields))


def check_answers(client: Any) -> None:
    assert [model.id for model in client.models.list()] == [SMOLLM2] == [client.models.retrieve(SMOLLM2).id]
    whole = chat(client, logprobs=True, top_logprobs=3)
    choice = whole.choices[0]
    assert "Paris" in choice.message.content and choice.finish_reason == "stop", choice
    assert "".join(entry.token for entry in choice.logprobs.content) == choice.message.content
    assert all(entry.top_logprobs[0].logprob == entry.logprob < 0 for entry in choice.logprobs.content)

    *chunks, last = chat(client, logprobs=True, top_logprobs=3, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == choice.message.content
    assert [entry for chunk in chunks for entry in chunk.choices[0].logprobs.content] == choice.logprobs.content
    assert last.choices == [] and last.usage.total_tokens == whole.usage.total_tokens
    assert last.usage.prompt_tokens_details.cached_tokens == whole.usage.prompt_tokens - 1

    turn = chat(client, messages=[*QUESTION, choice.message, {"role": "user", "content": "And of Italy?"}])
    assert "Rome" in turn.choices[0].message.content, turn
    assert turn.usage.prompt_tokens_details.cached_tokens >= whole.usage.total_tokens - 1
    assert chat(client, stop="ris").choices[0].message.content == choice.message.content.split("ris")[0]

    counting = {"model": SMOLLM2, "prompt": "1, 2, 3, 4,", "temperature": 0, "max_tokens": 6, "logprobs": 2}
    completion = client.completions.create(**counting).choices[0]
    assert completion.text == "".join(completion.logprobs.tokens) == " 5, 6,", completion


def check_crowd(client: Any) -> None:
    def sample(seed: int, n: int = 1) -> list[Any]:
        story = [{"role": "user", "content": "Tell me a story."}]
        answer = chat(client, messages=story, temperature=1, seed=seed, n=n, logprobs=True)
        return [(choice.message.content, choice.logprobs) for choice in answer.choices]

    alone = [sample(seed)[0] for seed in range(4)]
    assert len({text for text, _ in alone}) > 1
    with ThreadPoolExecutor(4) as pool:
        assert [answers[0] for answers in pool.map(sample, range(4))] == alone
    assert sample(0, n=4) == alone


def check_place(text: str) -> None:
    place = json.loads(text)
    assert list(place) == ["city", "unit"] and len(place["city"]) <= 20 and place["unit"] in ("celsius", "fahrenheit")


def check_schema(client: Any) -> None:
    form = {"type": "json_schema", "json_schema": {"name": "place", "strict": True, "schema": PLACE}}
    check_place(chat(client, response_format=form, max_completion_tokens=80).choices[0].message.content)


def check_errors(port: int) -> None:
    cases: list[tuple[str, Json, type[Exception], str]] = [
        ("wrong", {}, openai.AuthenticationError, "API key"),
        (KEY, {"model": "gpt-4"}, openai.NotFoundError, "gpt-4"),
        (KEY, {"temperature": 3}, openai.BadRequestError, "temperature"),
        (KEY, {"messages": [{"role": "user", "content": "word " * 9000}]}, openai.BadRequestError, "8192"),
        (KEY, {"tools": TOOLS}, openai.BadRequestError, "does not take tools"),
    ]
    for key, fields, expected, word in cases:
        try:
            chat(connect(port, key), **fields)
        except expected as error:
            assert word in str(error), error
        else:
            raise AssertionError(f"{list(fields)} was accepted")


def check_tools(client: Any) -> None:
    messages = [{"role": "user", "content": "What is the weather in Paris?"}]
    fields = {"model": SMOLLM2, "messages": messages, "tools": TOOLS, "temperature": 0, "max_completion_tokens": 120}
    choice = chat(client, **fields, tool_choice={"type": "function", "function": {"name": "weather"}}).choices[0]
    [call] = choice.message.tool_calls
    assert choice.finish_reason == "tool_calls" and call.function.name == "weather", choice
    check_place(call.function.arguments)

    with client.chat.completions.stream(**fields, tool_choice="required", parallel_tool_calls=False) as stream:
        [streamed] = stream.get_final_completion().choices[0].message.tool_calls
    assert streamed.function.arguments == call.function.arguments

    result = {"role": "tool", "tool_call_id": call.id, "content": "Sunny"}
    assert chat(client, messages=[*messages, choice.message, result], tools=TOOLS).usage.completion_tokens > 0


def main() -> None:
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    flags = ["-m", SMOLLM2, "--api-key", KEY]
    with serve(sys.argv[1], *flags) as server:
        for check in (check_answers, check_crowd, check_schema):
            check(connect(server.port))
        check_errors(server.port)
    for template in ("Qwen-Qwen2.5-7B-Instruct", "Qwen-Qwen3-0.6B", "meta-llama-Llama-3.2-3B-Instruct"):
        path = f"{variable('COREWISE_LLAMA_CPP')}/models/templates/{template}.jinja"
        with serve(sys.argv[1], *flags, "--chat-template", path) as server:
            check_tools(connect(server.port))
    print(f"openai {openai.__version__}: all checks passed")


if __name__ == "__main__":
    main()
