# The Claude API's list prices on 2027-01-02, in USD per million tokens. An entry without
# `effective_from` has no start date. The operator's entries add to these.
#
# Unconfirmed by the provider: the 5.6 models' cache minimum and rate-limit grouping, and that
# cached tokens count toward Haiku 5.5's long-context threshold.
#
# `burndown` is Bedrock's. The default of 10 is AWS's value for Opus 5 and 5.5, Sonnet 5 and
# Fable 5.1, and an estimate for the other models of version 5 or later.

- {model: claude-fable-5-2, input: 8, cache_write_5m: 10, cache_write_1h: 16, cache_read: 0.20, output: 40}
- {model: claude-fable-5-1, input: 10, cache_write_5m: 12.50, cache_write_1h: 20, cache_read: 0.25, output: 50, rate_group: claude-fable-5}
- {model: claude-fable-5, input: 10, cache_write_5m: 12.50, cache_write_1h: 20, cache_read: 1, output: 50}

- {model: claude-opus-5-6, input: 4, cache_write_5m: 5, cache_write_1h: 8, cache_read: 0.20, output: 20}
- {model: claude-opus-5-5, input: 4, cache_write_5m: 5, cache_write_1h: 8, cache_read: 0.20, output: 20}
- &opus {model: claude-opus-5, input: 5, cache_write_5m: 6.25, cache_write_1h: 10, cache_read: 0.50, output: 25}
- {<<: *opus, model: claude-opus-4-8, min_cached_tokens: 1024, rate_group: claude-opus-4, burndown: 15}
- {<<: *opus, model: claude-opus-4-7, min_cached_tokens: 2048, rate_group: claude-opus-4, burndown: 5}
- {<<: *opus, model: claude-opus-4-6, min_cached_tokens: 4096, rate_group: claude-opus-4, burndown: 5}
- <<: *opus
  model: claude-opus-4-5
  min_cached_tokens: 4096
  rate_group: claude-opus-4
  context_window: 200000
  max_output_tokens: 64000
  multipliers: {us: 1}
  burndown: 5

- &sonnet {model: claude-sonnet-5-6, input: 2, cache_write_5m: 2.50, cache_write_1h: 4, cache_read: 0.10, output: 10}
- {<<: *sonnet, model: claude-sonnet-5-5, effective_from: "2026-10-07T00:00:00Z"}
- {<<: *sonnet, model: claude-sonnet-5-5, cache_read: 0.20}
- {<<: *sonnet, model: claude-sonnet-5, cache_read: 0.20, min_cached_tokens: 1024}
- {model: claude-sonnet-4-6, input: 3, cache_write_5m: 3.75, cache_write_1h: 6, cache_read: 0.30, output: 15, min_cached_tokens: 1024, burndown: 5}

- model: claude-haiku-5-5
  input: 0.10
  cache_write_5m: 0.125
  cache_write_1h: 0.20
  cache_read: 0.01
  output: 0.50
  long_context: {above_tokens: 100000, input: 0.50, cache_write_5m: 0.625, cache_write_1h: 1, cache_read: 0.05, output: 2.50}
- model: claude-haiku-4-5
  input: 1
  cache_write_5m: 1.25
  cache_write_1h: 2
  cache_read: 0.10
  output: 5
  min_cached_tokens: 4096
  context_window: 200000
  max_output_tokens: 64000
  multipliers: {us: 1}
  burndown: 5
