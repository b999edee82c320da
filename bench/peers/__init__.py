"""Adapters for other agent servers under test. The code that they run is in `apps/`."""
