"""Converts a file's bytes into an image, a PDF or text that the provider accepts."""
