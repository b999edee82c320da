"""Usage and cache reports, from the ledger and its rollups."""
