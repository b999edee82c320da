class MediaError(Exception):
    """A file cannot be shown to the model. The message is a clause that names the cause."""
