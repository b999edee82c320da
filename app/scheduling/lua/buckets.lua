-- Token buckets: refills, reservations, and calibration from the provider's responses.

local MARGIN_RATIO = 0.015  -- The fraction of a bucket left unused, to absorb estimation errors.
local PROBE_INTERVAL_SECONDS = 2  -- Between calls, until the first response reports the limits.
local INITIAL_CALL_INTERVAL, MAX_CALL_INTERVAL = 0.02, 10
local INTERVAL_DECAY = 0.97
local INTERVAL_DECAY_AFTER_OVERLOAD = 0.5  -- Faster, since the pool's call rate did not cause it.
local PACING_FACTOR = 1.5
local RECENT_WINDOW_SECONDS = 5
-- The fraction of recent calls that can get a 429 with no limit headers without pausing the pool.
local SPURIOUS_REJECTION_RATIO = 0.2
local DISCOVERED_RAMP_TTL_SECONDS = 900

local function set_limit(bucket, configured_limit)
  local limit = math.min(configured_limit or math.huge, bucket.advertised or math.huge)
  if limit == math.huge then
    bucket.limit = nil
  else
    bucket.level = bucket.limit and math.min(bucket.level, limit) or limit
    bucket.limit = limit
  end
end

-- A ramp limit allows a minute's usage to exceed the recent peak by one step. A fifth of the step
-- is available as a burst, and the rest is paced.
local function get_ramp_rate(bucket) return (bucket.peak + 0.8 * bucket.step) / 60 end
local function get_ramp_capacity(bucket) return 0.2 * bucket.step end

local function refill_bucket(name, elapsed)
  local bucket = state.buckets[name] or {
    level = 0, granted = 0, doubt = 0, lowered_at = 0,
    used = 0, last_used = 0, peak = 0, minute = now,
  }
  state.buckets[name] = bucket
  set_limit(bucket, state.stated.limits[name])
  if bucket.limit then
    bucket.level = math.min(bucket.limit, bucket.level + elapsed * bucket.limit / 60)
  end
  bucket.doubt = bucket.doubt * math.exp(-elapsed / 15)

  local minutes = math.floor((now - bucket.minute) / 60)
  if minutes > 0 then
    bucket.peak = math.max(bucket.used, 0.8 * bucket.peak) * 0.8 ^ (minutes - 1)
    bucket.last_used = minutes == 1 and bucket.used or 0
    bucket.used, bucket.minute = 0, bucket.minute + 60 * minutes
  end
  local discovered_step = (bucket.learned_until or 0) > now and bucket.learned_step
  bucket.step = discovered_step or state.stated.ramp[name]
  if bucket.step then
    local refilled = (bucket.ramp_level or math.huge) + elapsed * get_ramp_rate(bucket)
    bucket.ramp_level = math.min(get_ramp_capacity(bucket), refilled)
  end
end

local function consume_quota(bucket, amount)
  bucket.level = math.min(bucket.level - amount, bucket.limit or 0)
  bucket.used = math.max(bucket.used + amount, 0)
  if bucket.step then bucket.ramp_level = bucket.ramp_level - amount end
end

local function get_margin(bucket)
  -- Requests are counted exactly, and the provider's bucket may hold only one second's quota.
  if bucket == state.buckets.requests then return bucket.limit / 240 end
  return math.min(MARGIN_RATIO * bucket.limit + 2 * bucket.doubt, 0.1 * bucket.limit)
end

-- Returns the state of every bucket and ramp limit that can delay a call.
local function list_bucket_states()
  local bucket_states = {}
  for _, bucket_cost in ipairs(state.stated.meters) do
    local bucket = state.buckets[bucket_cost.bucket]
    if bucket.limit then
      bucket_states[#bucket_states + 1] = {
        reason = 'queued', meter = bucket_cost, rate = bucket.limit / 60, capacity = bucket.limit,
        level = bucket.level, margin = get_margin(bucket),
      }
    end
    if bucket.step then
      bucket_states[#bucket_states + 1] = {
        reason = 'ramp_limit', meter = bucket_cost, rate = get_ramp_rate(bucket),
        capacity = get_ramp_capacity(bucket), level = bucket.ramp_level, margin = 0,
      }
    end
  end
  return bucket_states
end

local function advance_time()
  local elapsed = math.max(now - state.at, 0)
  state.at = now
  state.gap = state.gap > 1e-4 and state.gap * math.exp(-elapsed / 120) or 0
  local decay = math.exp(-elapsed / RECENT_WINDOW_SECONDS)
  state.recent_calls = state.recent_calls * decay
  state.recent_refusals = state.recent_refusals * decay
  if state.pause and state.pause.ends_at <= now then state.pause = nil end
  for _, bucket_cost in ipairs(state.stated.meters) do
    refill_bucket(bucket_cost.bucket, elapsed)
  end
end


-- Calls -------------------------------------------------------------------------------------------

-- These two mirror the methods of `BucketCost`, for usage that is only known inside this script.
local function get_consumption(bucket_cost, usage)
  return bucket_cost.requests * usage.requests + bucket_cost.input_tokens * usage.input_tokens
    + bucket_cost.output_tokens * usage.output_tokens
end

local function get_reserved_amount(bucket_cost, usage, ceiling)
  return math.max(get_consumption(bucket_cost, usage), bucket_cost.holds_ceiling and ceiling or 0)
end

-- Returns the seconds until a call can be admitted, and its cost in seconds of refill of its
-- bottleneck. A call larger than a bucket is admitted when the bucket is full, and makes its level
-- negative.
local function estimate_wait_and_cost(usage, ceiling)
  local wait = math.max(state.next_at, state.pause and state.pause.ends_at or 0) - now
  local cost = 0
  for _, bucket_state in ipairs(list_bucket_states()) do
    local amount = get_reserved_amount(bucket_state.meter, usage, ceiling)
    local needed = math.min(amount + bucket_state.margin, bucket_state.capacity)
    wait = math.max(wait, (needed - bucket_state.level) / bucket_state.rate - 1e-3)
    cost = math.max(cost, get_consumption(bucket_state.meter, usage) / bucket_state.rate)
  end
  return wait, cost > 0 and cost or (usage.input_tokens + usage.output_tokens) / 1e5
end

-- Returns the amount reserved from each bucket, and each bucket's cumulative granted amount.
local function reserve_quota(usage, ceiling)
  local reserved, granted_totals = {}, {}
  for _, bucket_cost in ipairs(state.stated.meters) do
    local bucket = state.buckets[bucket_cost.bucket]
    local amount = get_reserved_amount(bucket_cost, usage, ceiling)
    consume_quota(bucket, amount)
    bucket.granted = bucket.granted + amount
    reserved[bucket_cost.bucket], granted_totals[bucket_cost.bucket] = amount, bucket.granted
  end
  state.recent_calls = state.recent_calls + 1
  state.next_at = state.answered
    and math.max(state.next_at, now - INITIAL_CALL_INTERVAL) + state.gap
    or now + PROBE_INTERVAL_SECONDS
  return reserved, granted_totals
end


-- Reports -----------------------------------------------------------------------------------------

local function sum_across_workers(field, name)
  local total = 0
  for _, worker in pairs(state.workers) do total = total + worker[field][name] end
  return total
end

-- A rate-limit header is rounded, and was sampled between its call's grant and now, which bounds
-- the true level. The local level is kept while it is within the bounds. If it is above them,
-- another client is using the account, so the margin is widened temporarily.
local function apply_limit_status(name, limit_status, grant)
  local bucket = state.buckets[name]
  local is_new_limit = bucket.advertised ~= limit_status.limit
  local had_limit = bucket.limit ~= nil
  bucket.advertised = limit_status.limit
  set_limit(bucket, state.stated.limits[name])
  local granted_since = math.max(bucket.granted - grant.marks[name], 0)
  local refilled_since = (now - grant.at) * limit_status.limit / 60
  local upper_bound = limit_status.remaining + limit_status.rounding
    + math.max(refilled_since - granted_since, 0)
  local lower_bound = limit_status.remaining - limit_status.rounding - granted_since
    - sum_across_workers('unseen', name)
  if is_new_limit then
    -- If the configured limit is the lower one, the local level remains valid.
    local is_configured_lower = had_limit and bucket.limit < limit_status.limit
    bucket.level = math.min(is_configured_lower and bucket.level or bucket.limit, lower_bound)
  elseif bucket.level > upper_bound then
    local drop = math.min(bucket.level - upper_bound, 0.02 * bucket.limit)
    bucket.doubt = math.max(bucket.doubt, drop) + drop / 10
    bucket.level, bucket.lowered_at = upper_bound, now
  elseif bucket.limit == limit_status.limit and limit_status.remaining > 0
      and grant.at > bucket.lowered_at then
    bucket.level = math.max(bucket.level, lower_bound)
  end
end

local function apply_ramp_limit(bucket, rejection)
  local recent = bucket.used + bucket.last_used * (1 - (now - bucket.minute) / 60)
  bucket.step = rejection.step or math.max(recent / 2, 2 * rejection.need, 20000)
  bucket.learned_step, bucket.learned_until = bucket.step, now + DISCOVERED_RAMP_TTL_SECONDS
  -- Recent usage was at the ramp limit, so the next step is available in one minute.
  bucket.peak = math.max(recent - bucket.step, 0)
  bucket.used, bucket.last_used, bucket.minute = 0, 0, now + rejection.seconds
  bucket.ramp_level = get_ramp_capacity(bucket) - rejection.seconds * get_ramp_rate(bucket)
end

-- Calls paced at the known limits exceed no window, however short, so a longer interval is useless.
local function get_max_useful_interval(grant)
  local _, cost = estimate_wait_and_cost(grant.draw, 0)
  return #list_bucket_states() > 0 and PACING_FACTOR * cost or MAX_CALL_INTERVAL
end

-- A rejection pauses the pool. Calls are then spaced by `state.gap`, which doubles on each further
-- rejection and decays on each response, so the pool also adapts to limits that no header reports.
-- Some rejections occur at any call rate, and doubling for each of those would stall the pool.
local function apply_rejection(rejection, grant)
  state.recent_refusals = state.recent_refusals + 1
  local is_sporadic = state.recent_refusals <= math.max(2, state.recent_calls / 2)
  local is_overload = rejection.reason == 'overloaded'
  if is_overload and is_sporadic then return end

  local bucket = rejection.bucket and state.buckets[rejection.bucket]
  local is_rare = state.recent_refusals <= 2 + SPURIOUS_REJECTION_RATIO * state.recent_calls
  if rejection.may_be_stray and is_rare and not (bucket and bucket.limit) then return end

  if grant.at > state.refused_at then  -- Ignore calls granted before the last rejection.
    state.refused_at = now
    local max_interval = is_sporadic and get_max_useful_interval(grant) or MAX_CALL_INTERVAL
    local doubled = math.min(2 * state.gap, max_interval)
    local interval = math.max(doubled, state.gap, 2.5 * INITIAL_CALL_INTERVAL)
    state.gap = math.min(interval, MAX_CALL_INTERVAL)
    state.gap_decay = is_overload and INTERVAL_DECAY_AFTER_OVERLOAD or INTERVAL_DECAY
    local ramp_bucket = rejection.reason == 'ramp_limit' and (bucket or state.buckets.input_tokens)
    if ramp_bucket then apply_ramp_limit(ramp_bucket, rejection) end
  end
  if bucket and bucket.limit and bucket.limit == bucket.advertised and rejection.is_exact then
    -- The provider's `retry-after` says when this call fits, which overrides the local level.
    local required_level = math.min(rejection.need + get_margin(bucket), bucket.limit)
    bucket.level = math.max(bucket.level, required_level - rejection.seconds * bucket.limit / 60)
  elseif bucket and bucket.limit and not bucket.advertised and rejection.need <= bucket.limit then
    -- Without rate-limit headers, this is the only evidence that the local level was too high.
    bucket.level = math.min(bucket.level, 0)
  end
  if not state.pause or state.pause.ends_at < now + rejection.seconds then
    state.pause = {
      reason = rejection.reason, bucket = rejection.bucket, ends_at = now + rejection.seconds,
    }
  end
end

local function apply_report(report, has_backlog)
  for _, bucket_cost in ipairs(state.stated.meters) do
    local bucket = state.buckets[bucket_cost.bucket]
    local amount = report.corrections[bucket_cost.bucket] or 0
    consume_quota(bucket, amount)
    if bucket_cost.input_tokens > 0 then bucket.doubt = math.max(bucket.doubt, amount / 2) end
  end
  for name, limit_status in pairs(report.readings) do
    apply_limit_status(name, limit_status, report.grant)
  end
  if not state.answered then
    state.next_at = now
    state.answered = report.answered
    -- Start slowly if the limits are still unknown, or if there is a backlog, because no header
    -- reports a ramp limit.
    local needs_slow_start = not next(report.readings) or has_backlog()
    if report.answered and needs_slow_start then state.gap = INITIAL_CALL_INTERVAL end
  elseif report.answered then
    state.gap = state.gap * (state.gap_decay or INTERVAL_DECAY)
  end
  if report.refusal then apply_rejection(report.refusal, report.grant) end
end
