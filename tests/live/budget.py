"""The spending cap. Costs are computed independently, to cross-check the service's ledger."""

from decimal import Decimal

from tests.live.results import Incomplete

# Input that the request's size does not bound: the provider's instructions for tools and output
# formats, and the pixels of a small image.
_HIDDEN_INPUT_TOKENS = 5000


def count_tokens_by_kind(usage):
    """Return the tokens of a `usage` report, by the name of their rate in the price table."""
    written_1h = (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0
    return {
        "input": usage.get("input_tokens") or 0,
        "cache_write_5m": (usage.get("cache_creation_input_tokens") or 0) - written_1h,
        "cache_write_1h": written_1h,
        "cache_read": usage.get("cache_read_input_tokens") or 0,
        "output": usage.get("output_tokens") or 0,
    }


class Budget:
    """Each call reserves its maximum cost. `settle` replaces that with the actual cost."""

    def __init__(self, cap_usd, price):
        self.cap_usd = cap_usd
        self.price = price
        self.spent_usd = Decimal(0)

    def compute_cost(self, usage):
        tokens = count_tokens_by_kind(usage)
        cost = sum(count * getattr(self.price, kind) for kind, count in tokens.items()) / 1_000_000
        return cost * self.price.multipliers.us if usage.get("inference_geo") == "us" else cost

    def reserve(self, max_input_tokens, max_tokens):
        """Return the reservation, or raise `Incomplete` if it would exceed `cap_usd`."""
        input_tokens = max_input_tokens + _HIDDEN_INPUT_TOKENS
        cost = input_tokens * self.price.cache_write_1h + max_tokens * self.price.output
        reserved_usd = cost * self.price.multipliers.us / 1_000_000
        if self.spent_usd + reserved_usd > self.cap_usd:
            raise Incomplete(
                f"the next call could cost ${reserved_usd:.4f}, and --max-usd leaves "
                f"${self.cap_usd - self.spent_usd:.4f}"
            )
        self.spent_usd += reserved_usd
        return reserved_usd

    def settle(self, reserved_usd, cost_usd):
        self.spent_usd += cost_usd - reserved_usd
