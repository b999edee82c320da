"""Admission to the provider's rate buckets, and routing between them."""
