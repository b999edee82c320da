"""A fake Claude API with a prompt cache, rate limits, billing, scripted replies and faults.

It is an independent check of the service's logic, so it imports nothing from the rest of `app`.
"""
