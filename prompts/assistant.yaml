description: A general assistant that knows what day it is.
prompt: assistant
models: [claude-sonnet-5-5]
tools:
  - type: clock
