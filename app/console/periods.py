"""The time periods of reports and searches. They are in UTC, as budgets are."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from app.console.client import ApiResponseError
from app.core import clock

_INTERVAL_DURATIONS = {
    "minute": timedelta(minutes=1),
    "hour": timedelta(hours=1),
    "day": timedelta(days=1),
}


@dataclass(frozen=True)
class Period:
    name: str
    interval: str
    interval_count: int | None
    """Includes the current interval. None means the month to date."""

    def list_interval_starts(self) -> list[datetime]:
        now = clock.now()
        step = _INTERVAL_DURATIONS[self.interval]
        midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
        last_start = now - (now - midnight) % step
        return [
            last_start - offset * step for offset in reversed(range(self.interval_count or now.day))
        ]

    def build_query(self) -> dict[str, str]:
        """Return the API's `from` query parameter for this period."""
        return {"from": self.list_interval_starts()[0].isoformat()}

    def format_label(self, start: datetime) -> str:
        return f"{start:%b} {start.day}" if self.interval == "day" else f"{start:%H:%M}"


PERIODS = {
    "1h": Period("Last hour", "minute", 60),
    "24h": Period("Last 24 hours", "hour", 24),
    "7d": Period("Last 7 days", "day", 7),
    "30d": Period("Last 30 days", "day", 30),
    "90d": Period("Last 90 days", "day", 90),
    "month": Period("This month", "day", None),
}


def get_period(name: str) -> Period:
    if name not in PERIODS:
        raise ApiResponseError(422, f"period: choose one of {', '.join(PERIODS)}.")
    return PERIODS[name]
