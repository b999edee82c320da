"""Each user's workspace files."""
