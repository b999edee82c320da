"""Runs the checks and reports each result."""

import time
from collections import Counter
from contextlib import ExitStack
from functools import cached_property

from tests.harness import Stack
from tests.live import cache_checks, request_checks, service_checks, thinking_checks
from tests.live.provider import Rejected
from tests.live.proxy import MeteringProxy
from tests.live.results import Incomplete, NotTested, Violated

CHECKS = {
    check.__name__.removeprefix("check_").replace("_", "-"): check
    for module in (service_checks, cache_checks, request_checks, thinking_checks)
    for check in module.CHECKS
}

_ONLY_ON_INVOICE = "only the invoice shows what was billed"
_NEEDS_EMPTY_BUCKET = "it needs a drained rate limit, which costs more than the cap"
UNTESTABLE = {
    "list-prices": _ONLY_ON_INVOICE,
    "long-context-threshold": _ONLY_ON_INVOICE,
    "billing-of-broken-calls": _ONLY_ON_INVOICE,
    "billing-of-refusals": _ONLY_ON_INVOICE,
    "input-and-output-limits": _NEEDS_EMPTY_BUCKET,
    "ramp-limit": _NEEDS_EMPTY_BUCKET,
    "rate-limit-groups": _NEEDS_EMPTY_BUCKET,
    "bedrock-quota-and-burndown": _NEEDS_EMPTY_BUCKET,
    "thinking-across-models": "it needs a second model",
    "server-tools": "searches and fetched pages have no cost bound before the call",
    "pdf-tokens": "a page's count depends on its content",
}

EXIT_VIOLATED = 1
EXIT_INCOMPLETE = 3


class Context(ExitStack):
    """The argument of each check. Unless `stack` is given, one starts on first use of `service`."""

    def __init__(self, provider, *, allows_long_waits=False, stack=None, sleep=time.sleep):
        super().__init__()
        self.provider = provider
        self.allows_long_waits = allows_long_waits
        self.sleep = sleep
        self._stack = stack

    @cached_property
    def service(self):
        proxy = self.enter_context(MeteringProxy(self.provider))
        stack = self._stack or self.enter_context(Stack(durable=False))
        return service_checks.Service(stack, self.provider, proxy)


def run_checks(context, names=()):
    """Print the result of each named check, by default of all, and return the exit status."""
    counts = Counter()
    is_incomplete = False

    def report(result, name, *details):
        counts[result] += 1
        text = f"\n{'':15}".join(map(str, details))
        print(context.provider.redact(f"{result:15}{name}: {text}"), flush=True)

    try:
        for name, check in CHECKS.items():
            if names and name not in names:
                continue
            try:
                check(context)
            except Violated as violation:
                report("does not hold", name, check.__doc__, f"Observed: {violation}")
            except Rejected as rejection:
                report("does not hold", name, check.__doc__, f"Observed: a 400: {rejection}")
            except (NotTested, Incomplete) as reason:
                is_incomplete |= isinstance(reason, Incomplete)
                report("not tested", name, check.__doc__, f"Reason: {reason}")
            else:
                report("holds", name, check.__doc__)
        if not names:
            for name, reason in UNTESTABLE.items():
                report("not tested", name, reason)
    finally:
        budget = context.provider.budget
        totals = ", ".join(f"{result}: {count}" for result, count in sorted(counts.items()))
        print(
            f"\n{totals}\nSpent ${budget.spent_usd:.4f} of ${budget.cap_usd:.2f}, at list prices."
        )
    if counts["does not hold"]:
        return EXIT_VIOLATED
    return EXIT_INCOMPLETE if is_incomplete else 0
