"""The benchmarks' agent as a LangGraph graph, for Aegra."""

from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.tools import StructuredTool
from langgraph.pregel import Pregel
from plan import PLAN, RETRIES, build_tool

TOOL = PLAN["tool"]


def build_graph(*, prompt: str, tool_url: str, model: str, base_url: str, api_key: str) -> Pregel:
    tool = StructuredTool(
        name=TOOL["name"],
        description=TOOL["description"],
        args_schema=TOOL["input_schema"],
        coroutine=build_tool(tool_url),
    )
    return create_agent(
        ChatAnthropic(
            model=model, base_url=base_url, api_key=api_key, max_tokens=8192, max_retries=RETRIES
        ),
        tools=[tool],
        system_prompt=prompt,
        middleware=[AnthropicPromptCachingMiddleware()],
    )


# Aegra loads each graph from a module-level variable.
globals().update({name: build_graph(**fields) for name, fields in PLAN["agents"].items()})
