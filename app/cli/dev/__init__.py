"""`warmloop dev`: run a complete deployment, including its datastores, on one machine."""
