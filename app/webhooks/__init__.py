"""Signed webhook events for a tenant's backend, with retries."""
