"""Logs, metrics and traces. None of them contains message content or secrets."""
