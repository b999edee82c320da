"""HTTP requests to tenant-controlled URLs."""
