"""Infrastructure with no domain knowledge: settings, datastores, errors and encryption."""
