"""The client for the Claude API and Bedrock, and the routes that calls can take."""
