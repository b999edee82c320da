"""Erasure, export, retention and key rotation."""
