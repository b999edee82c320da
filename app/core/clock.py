"""Wall-clock time in UTC."""

from datetime import UTC, date, datetime, timedelta
from functools import cache
from zoneinfo import available_timezones

get_zone_names = cache(available_timezones)


def now() -> datetime:
    return datetime.now(UTC)


def get_time_after(delay_seconds: float) -> datetime:
    return now() + timedelta(seconds=delay_seconds)


def get_current_month() -> date:
    return now().date().replace(day=1)


def get_next_month_start() -> datetime:
    day_in_next_month = get_current_month() + timedelta(days=31)
    return datetime(day_in_next_month.year, day_in_next_month.month, 1, tzinfo=UTC)
