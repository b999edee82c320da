"""Many runs under seeded kills, freezes, failovers and bursts, and an audit of the results."""
