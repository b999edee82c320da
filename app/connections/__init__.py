"""Users' OAuth grants, which let tools act on behalf of a run's user."""
