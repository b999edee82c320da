"""User and run tokens have separate request rate limits."""

from contextlib import suppress

from app.api.rate_limit import RequestRateLimiter
from app.auth.caller import Caller
from app.core.errors import TooManyRequests


def count_admitted(limiter, request_count, **caller_fields):
    count = 0
    for _ in range(request_count):
        with suppress(TooManyRequests):
            limiter.admit(Caller.for_tenant("acme").model_copy(update=caller_fields))
            count += 1
    return count


def test_user_and_run_tokens_do_not_consume_other_callers_limits():
    limiter = RequestRateLimiter(per_second=1)

    assert count_admitted(limiter, 100, user_id="ada") < 5
    assert count_admitted(limiter, 100, run_id="run_1") < 5
    assert count_admitted(limiter, 1, user_id="bob") == 1
    assert count_admitted(limiter, 10) == 10


def test_many_user_ids_do_not_bypass_the_tenant_limit():
    limiter = RequestRateLimiter(per_second=1)

    assert sum(count_admitted(limiter, 1, user_id=str(n)) for n in range(100)) < 20
