"""Benchmarks against the simulator. `python -m bench --help` lists them."""
