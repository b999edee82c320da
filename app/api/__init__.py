"""The HTTP application: its routes and the infrastructure that they share."""
