"""Tenants, their weights and their budgets."""
