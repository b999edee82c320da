"""The web console: a client of the public API, served by the same process at /console."""
