"""The MCP client: transports, sessions and tool discovery."""
