description: Checks a researcher's claims against the passages that they quote.
prompt: research-checker
models: [claude-haiku-5-5]
max_steps: 1
max_tokens: 4096
