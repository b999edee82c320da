from datetime import UTC, datetime

from workers.tools.clock import format_current_time


def test_nearby_days_are_counted_from_the_local_date():
    utc_time = datetime(2027, 1, 4, 23, 30, tzinfo=UTC)

    now, upcoming, past = format_current_time(utc_time, "Pacific/Auckland").output.splitlines()

    assert now == "It is Tuesday 2027-01-05T12:30:00+13:00 in Pacific/Auckland."
    assert upcoming.startswith("The next 14 days: Wed 2027-01-06,")
    assert "Tue 2027-01-12" in upcoming
    assert past.endswith("Mon 2027-01-04.")
