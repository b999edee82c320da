"""Executes the built-in date and time tool."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from app.core import clock
from app.tools.result import ToolResult, build_error_result
from workers.tools.invocation import Invocation


def format_current_time(now: datetime, zone: str) -> ToolResult:
    """Format `now` in `zone`, and list nearby dates, as models are poor at date arithmetic."""
    if zone not in clock.get_zone_names():
        return build_error_result(
            f"{zone!r} is not a time zone. Use an IANA name such as Europe/Paris."
        )
    local = now.astimezone(ZoneInfo(zone))

    def format_days(offsets: range) -> str:
        return ", ".join(
            f"{local.date() + timedelta(days=offset):%a %Y-%m-%d}" for offset in offsets
        )

    return ToolResult(
        output=f"It is {local:%A} {local.isoformat(timespec='seconds')} in {zone}.\n"
        f"The next 14 days: {format_days(range(1, 15))}.\n"
        f"The last 7 days: {format_days(range(-7, 0))}."
    )


async def call_clock_tool(invocation: Invocation) -> ToolResult:
    return format_current_time(
        clock.now(), invocation.input.get("timezone") or invocation.run.timezone
    )
