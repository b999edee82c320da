"""Agent tools: their specs, schema validation, credentials and results, and the MCP client."""
