"""Check the service and the simulator against recorded exchanges with the live API."""
