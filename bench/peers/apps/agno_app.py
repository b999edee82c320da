"""The benchmarks' agent on AgentOS."""

import os

from agno.agent import Agent
from agno.db.postgres import AsyncPostgresDb
from agno.db.postgres.engine import create_async_postgres_engine
from agno.models.anthropic import Claude
from agno.os import AgentOS
from agno.tools import Function
from plan import PLAN, RETRIES, build_tool

TOOL = PLAN["tool"]
URL = os.environ["DATABASE_URL"].replace("://", "+psycopg://", 1)
# The default pool keeps 5 connections, and repeatedly opens and closes 10 more under load.
db = (
    AsyncPostgresDb(db_engine=create_async_postgres_engine(URL, pool_size=20, max_overflow=0))
    if PLAN.get("tuned")
    else AsyncPostgresDb(db_url=URL)
)


def build_agent(
    id: str, *, prompt: str, tool_url: str, model: str, base_url: str, api_key: str
) -> Agent:
    claude = Claude(id=model, api_key=api_key, client_params={"base_url": base_url})
    tool = Function(
        name=TOOL["name"],
        description=TOOL["description"],
        parameters=TOOL["input_schema"],
        entrypoint=build_tool(tool_url),
        skip_entrypoint_processing=True,
    )
    agent = Agent(
        id=id,
        model=claude,
        db=db,
        system_message=prompt + ("\n\n{context}" if PLAN.get("context_in_prompt") else ""),
        tools=[tool],
        add_history_to_context=True,  # Otherwise a session's earlier turns are not sent.
        telemetry=False,
    )
    if PLAN.get("tuned"):
        ttl = PLAN.get("ttl", "5m")
        claude.cache_system_prompt = True
        claude.extended_cache_time = ttl == "1h"
        claude.request_params = {"cache_control": {"type": "ephemeral", "ttl": ttl}}
        claude.client_params["max_retries"] = RETRIES
        agent.num_history_runs = 10_000
    return agent


agents = [build_agent(id, **fields) for id, fields in PLAN["agents"].items()]
app = AgentOS(agents=agents, telemetry=False).get_app()
