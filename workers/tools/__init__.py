"""Tool executors, one module for each type of tool."""
