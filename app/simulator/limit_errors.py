"""Build the provider's rate-limit and spend-limit errors, for real limits and scripted faults."""

import math

from app.simulator.settings import BucketName, SpendCap
from app.simulator.wire import ApiError


def build_retry_after_header(wait_seconds: float | None) -> dict[str, str]:
    return {} if wait_seconds is None else {"retry-after": str(math.ceil(wait_seconds))}


def build_rate_limit_error(bucket: BucketName, limit: int, wait_seconds: float | None) -> ApiError:
    message = (
        f"This request would exceed your organization's rate limit of {limit:,} "
        f"{bucket.replace('_', ' ')} per minute. Reduce the prompt length or the number of "
        "requests, or try again later."
    )
    return ApiError(429, message, headers=build_retry_after_header(wait_seconds))


def build_ramp_limit_error(bucket: BucketName, step: int, wait_seconds: float | None) -> ApiError:
    message = (
        "Your organization's usage is growing too quickly. Increase it by at most "
        f"{step:,} {bucket.replace('_', ' ')} per minute, each minute."
    )
    return ApiError(
        429,
        message,
        error_code="ramp_limit_exceeded",
        headers=build_retry_after_header(wait_seconds),
    )


def build_spend_cap_error(kind: SpendCap) -> ApiError:
    reset_notice = "You will regain access on the 1st of next month at 00:00 UTC."
    if kind == "specified":
        return ApiError(400, f"You have reached your specified API usage limits. {reset_notice}")
    message = f"You have reached your API usage limits: the spend limit is used up. {reset_notice}"
    return ApiError(429, message, error_code=f"{kind}_spend_limit_reached")
