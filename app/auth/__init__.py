"""Authentication and authorization: API keys, tokens, OIDC issuers and scopes."""
