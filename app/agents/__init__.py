"""Prompts and agents, as immutable versions."""
