"""Exceptions that end a check. A check that returns normally has confirmed its assumption."""


class Violated(Exception):
    """The assumption does not hold. The message says what was observed."""


class NotTested(Exception):
    """The check does not apply to this account, model or set of options."""


class Incomplete(Exception):
    """The check applies, but the spending cap or a provider error stopped it."""


def expect(condition, observation):
    if not condition:
        raise Violated(observation)
