"""Warmloop: serve Claude agents to many tenants on one provider quota."""
