"""The tasks that every worker runs on a timer."""
