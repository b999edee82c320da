"""Provider accounts: credentials, limits and suspension."""
