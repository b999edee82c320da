"""The run loop: admission, model calls, tool calls, compaction and history repair."""
