"""Child processes for work whose CPU time a tenant controls."""
