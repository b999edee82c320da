"""Publishing run events, and reading them in order without gaps."""
