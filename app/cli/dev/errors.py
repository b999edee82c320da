"""The development stack's exception type."""


class DevError(Exception):
    """The stack cannot start or continue. The message is one line and includes the remedy."""
