"""Run creation, state persistence and completion."""
