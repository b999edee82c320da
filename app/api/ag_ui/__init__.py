"""The AG-UI protocol, adapted to runs and their events."""
