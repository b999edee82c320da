"""Request layout, TTL policy and miss diagnosis for the prompt cache."""
