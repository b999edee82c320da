"""API keys and their organizations, which are created on first use."""

import time
import uuid
from dataclasses import dataclass
from decimal import Decimal

from app.simulator.buckets import BedrockQuota, Quota
from app.simulator.catalog import Model
from app.simulator.settings import Limits, Settings

# Limits by model group. The key None applies to all groups.
type LimitTable = dict[str | None, Limits]


def _derive_stable_id(name: str) -> uuid.UUID:
    # Thinking signatures include the organization id, and must stay valid after a restart.
    return uuid.uuid5(uuid.NAMESPACE_OID, name)


def _set_limits(table: LimitTable, group: str | None, change: Limits) -> None:
    table[group] = table.get(group, Limits()).merge(change)


class Organization:
    """Has its own clock, so that one test can advance time without affecting others."""

    def __init__(self, name: str, default_limits: LimitTable) -> None:
        self.id = str(_derive_stable_id(name))
        self.spent_usd = Decimal(0)
        self.clock_offset_seconds = 0.0
        self._default_limits = default_limits
        self._limits: LimitTable = {}
        self._refilled_at: dict[str | None, float] = {None: self.now()}
        self._quotas: dict[tuple[str, bool, str | None], Quota] = {}

    def now(self) -> float:
        return time.monotonic() + self.clock_offset_seconds

    def get_quota(
        self, model: Model, *, fast: bool = False, bedrock_id: str | None = None
    ) -> Quota:
        key = (model.group, fast, bedrock_id)
        if key not in self._quotas:
            limits = Limits()
            for table in (self._default_limits, self._limits):
                for group in (None, model.group):
                    limits = limits.merge(table.get(group, Limits()))
            start_time = self._refilled_at.get(model.group, self._refilled_at[None])
            quota_class = BedrockQuota if bedrock_id else Quota
            self._quotas[key] = quota_class(model, limits, self.now, start_time)
        return self._quotas[key]

    def set_limits(self, group: str | None, change: Limits) -> None:
        _set_limits(self._limits, group, change)
        self.reset_buckets(group)

    def reset_buckets(self, group: str | None) -> None:
        if group is None:
            self._refilled_at.clear()
        self._refilled_at[group] = self.now()
        self._quotas = {
            key: quota for key, quota in self._quotas.items() if group not in (None, key[0])
        }


@dataclass(frozen=True, slots=True)
class Account:
    key: str
    settings: Settings
    organization: Organization
    workspace_id: str


class Accounts:
    """The registry of accounts. A `key` of None applies to all keys."""

    def __init__(self, settings: Settings, limits: Limits) -> None:
        self._defaults = settings
        self._default_limits: LimitTable = {None: limits}
        self._settings: dict[str, Settings] = {}
        self._organizations: dict[str, Organization] = {}

    def get(self, key: str) -> Account:
        settings = self._defaults
        if key in self._settings:
            settings = settings.merge(self._settings[key])
        name = f"named {settings.organization}" if settings.organization else f"key {key}"
        if name not in self._organizations:
            self._organizations[name] = Organization(name, self._default_limits)
        workspace = _derive_stable_id(f"{name} {settings.workspace or key}")
        return Account(key, settings, self._organizations[name], f"wrkspc_{workspace.hex[:24]}")

    def configure(self, key: str | None, change: Settings) -> None:
        if key is None:
            self._defaults = self._defaults.merge(change)
        else:
            self._settings[key] = self._settings.get(key, Settings()).merge(change)

    def set_limits(self, key: str | None, group: str | None, change: Limits) -> None:
        if key is not None:
            self.get(key).organization.set_limits(group, change)
            return
        _set_limits(self._default_limits, group, change)
        for organization in self._organizations.values():
            organization.reset_buckets(group)

    def advance(self, key: str | None, seconds: float) -> None:
        organizations = (
            self._organizations.values() if key is None else [self.get(key).organization]
        )
        for organization in organizations:
            organization.clock_offset_seconds += seconds
