#!/usr/bin/env python3
"""Run the Vercel AI SDK and LangChain against the real Granite 3.1. Usage: check_frameworks.py BINARY PREFIX [FLAG...]

They are used as their first examples use them: only the address, which is in the environment, and the model's name differ.
PREFIX has `bin/node`, and `node_modules` with ai, @ai-sdk/openai, @ai-sdk/anthropic and zod. This Python needs langchain,
langchain-openai and langchain-anthropic. `.ci/slow` installs them all. The flags go to `corewise serve`.
"""

import importlib
import os
import subprocess
import sys
from pathlib import Path

from replica import GRANITE, serve


def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    return f"It is 17 C and sunny in {city}."


def check_langchain(provider: str) -> None:
    # Imported by name, since the type checker's environment does not have them.
    models, agents = (importlib.import_module(f"langchain.{name}") for name in ("chat_models", "agents"))
    model, question = models.init_chat_model(f"{provider}:{GRANITE}"), "What is the capital of France?"
    answer = model.invoke(question).text
    assert "Paris" in answer and "".join(chunk.text for chunk in model.stream(question)) == answer, answer

    agent = agents.create_agent(f"{provider}:{GRANITE}", [get_weather], system_prompt="You are a helpful assistant")
    messages = agent.invoke({"messages": [{"role": "user", "content": "What is the weather in Paris?"}]})["messages"]
    assert [message.type for message in messages] == ["human", "ai", "tool", "ai"], messages
    assert "17" in messages[-1].text, messages
    print(f"LangChain, {provider}: {messages[-1].text}")


def main() -> None:
    if len(sys.argv) < 3 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    with serve(sys.argv[1], "-m", GRANITE, "--temp", 0, *sys.argv[3:]) as server:
        url, prefix = f"http://127.0.0.1:{server.port}", Path(sys.argv[2]).resolve()
        # Any of these could name another address, or bring a real key.
        for name in [
            name for name in os.environ if name.startswith(("OPENAI_", "ANTHROPIC_", "LANGSMITH_", "LANGCHAIN_"))
        ]:
            del os.environ[name]
        os.environ.update(OPENAI_API_KEY="unused", ANTHROPIC_API_KEY="unused", no_proxy="127.0.0.1")
        os.environ.update(OPENAI_BASE_URL=f"{url}/v1", ANTHROPIC_BASE_URL=url)
        # From standard input, so that its packages are looked for in the prefix.
        with Path(__file__).with_name("ai_sdk.mjs").open() as script:
            node = [str(prefix / "bin/node"), "--input-type=module", "-", GRANITE]
            environment = os.environ | {"ANTHROPIC_BASE_URL": f"{url}/v1"}
            subprocess.run(node, stdin=script, cwd=prefix, env=environment, check=True)
        for provider in ("openai", "anthropic"):
            check_langchain(provider)


if __name__ == "__main__":
    main()
