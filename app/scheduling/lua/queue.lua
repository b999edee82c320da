-- The fair queue, and the single-flight logic that makes calls wait for a prefix's first writer.

-- If a cache writer's reply has not started after this long, another call may write the prefix.
local WRITER_TIMEOUT_SECONDS = 8
local PREFIX_STATUS_TTL_SECONDS = 86400
local BACKLOG_THRESHOLD = 10

local ENTRIES_KEY = pool_key .. ':tickets'    -- id -> queue entry
local QUEUE_KEY = pool_key .. ':queue'        -- ids, sorted by flow and then by rank
local FLOWS_KEY = pool_key .. ':flows'        -- flow -> virtual start time of its next call
local WAITERS_KEY = pool_key .. ':followers'  -- prefix being written -> ids waiting to read it

local function get_flow(id) return id:match('^[^|]*') end

local function has_backlog() return redis.call('HLEN', ENTRIES_KEY) > BACKLOG_THRESHOLD end

local function enqueue(id)
  redis.call('ZADD', QUEUE_KEY, 0, id)
  redis.call('ZADD', FLOWS_KEY, 'NX', state.virtual_time, get_flow(id))
end

local function remove_entry(id)
  redis.call('HDEL', ENTRIES_KEY, id)
  redis.call('ZREM', QUEUE_KEY, id)
end

-- A prefix's status: new, writing, warm, expired, or uncached if the provider did not cache it.
local statuses = {}
local function get_prefix_status(key)
  if not statuses[key] then
    local stored = redis.call('GET', key)
    local warm_until = tonumber(stored)
    statuses[key] = warm_until and (warm_until > now and 'warm' or 'expired') or stored or 'new'
  end
  return statuses[key]
end

local function update_prefix_statuses(report)
  for key, ttl_seconds in pairs(report.warmed) do
    redis.call('SET', key, now + ttl_seconds, 'EX', PREFIX_STATUS_TTL_SECONDS)
  end
  for _, key in ipairs(report.uncached) do redis.call('SET', key, 'uncached', 'EX', 300) end
  for _, key in ipairs(report.unwritten) do
    if redis.call('GET', key) == 'writing' then redis.call('DEL', key) end
  end
end

local function estimate_tokens(size)
  return size[1] + size[2] * state.scale.per_byte + size[3] * state.scale.per_image
end

local function get_ceiling(entry) return estimate_tokens(entry.size) + entry.max_output end

-- Returns a call's usage if it were sent now, its cached tokens, the cold prefixes that it would
-- write, and the prefix that it must wait for because another call is writing it.
local function estimate_usage(entry)
  local cached, writes, awaited_key = 0, {}, nil
  if entry.cached_until > now then
    cached = entry.cached
  else
    for _, prefix in ipairs(entry.prefixes) do
      local status = get_prefix_status(prefix.key)
      if status == 'warm' or status == 'writing' then
        cached = estimate_tokens(prefix.size)
        writes = {}
        awaited_key = status == 'writing' and prefix.key or nil
      elseif status ~= 'uncached' then
        writes[#writes + 1] = prefix.key
      end
    end
  end
  local input = math.max(estimate_tokens(entry.size) - cached, 0)
  local usage = {requests = 1, input_tokens = input, output_tokens = entry.output}
  return usage, cached, writes, awaited_key
end

local function requeue_prefix_waiters()
  for _, key in ipairs(redis.call('SMEMBERS', WAITERS_KEY)) do
    if get_prefix_status(key) ~= 'writing' then
      for _, id in ipairs(redis.call('LRANGE', WAITERS_KEY .. ':' .. key, 0, -1)) do
        if redis.call('HEXISTS', ENTRIES_KEY, id) == 1 then enqueue(id) end
      end
      redis.call('DEL', WAITERS_KEY .. ':' .. key)
      redis.call('SREM', WAITERS_KEY, key)
    end
  end
end

local function wait_for_prefix(id, key)
  redis.call('ZREM', QUEUE_KEY, id)
  redis.call('SADD', WAITERS_KEY, key)
  redis.call('RPUSH', WAITERS_KEY .. ':' .. key, id)
  redis.call('EXPIRE', WAITERS_KEY .. ':' .. key, KEY_TTL_SECONDS)
end

local function grant_entry(entry, usage, cached, writes)
  local cold_reason = writes[1] and get_prefix_status(writes[1])
  local reserved, granted_totals = reserve_quota(usage, get_ceiling(entry))
  for _, key in ipairs(writes) do
    statuses[key] = 'writing'
    redis.call('SET', key, 'writing', 'EX', WRITER_TIMEOUT_SECONDS)
  end
  local grants = pool_key .. ':grants:' .. entry.worker
  redis.call('RPUSH', grants, cjson.encode({
    id = entry.id, at = now, draw = usage, held = reserved, marks = granted_totals, cached = cached,
    writes = writes, coldness = cold_reason,
  }))
  redis.call('EXPIRE', grants, 60)
  remove_entry(entry.id)
end

-- Start-time fair queueing: the flow with the lowest weighted usage is served next. Returns the
-- seconds until the next grant is possible.
local function dispatch_entries()
  while true do
    local first = redis.call('ZRANGE', FLOWS_KEY, 0, 0, 'WITHSCORES')
    local flow, starts_at = first[1], tonumber(first[2])
    if not flow then return nil end
    local min_id, max_id = '[' .. flow .. '|', '(' .. flow .. '}'
    local id = redis.call('ZRANGE', QUEUE_KEY, min_id, max_id, 'BYLEX', 'LIMIT', 0, 1)[1]
    local stored = id and redis.call('HGET', ENTRIES_KEY, id)
    local entry = stored and cjson.decode(stored)
    if not id then
      redis.call('ZREM', FLOWS_KEY, flow)
      -- Otherwise a flow that repeatedly empties and returns would always be first.
      state.virtual_time = math.max(state.virtual_time, starts_at)
    elseif not (entry and state.workers[entry.worker]) then
      remove_entry(id)
    else
      local usage, cached, writes, awaited_key = estimate_usage(entry)
      if awaited_key then
        wait_for_prefix(id, awaited_key)
      else
        local wait, cost = estimate_wait_and_cost(usage, get_ceiling(entry))
        if wait > 0 then return wait end
        grant_entry(entry, usage, cached, writes)
        state.virtual_time = math.max(state.virtual_time, starts_at)
        redis.call('ZADD', FLOWS_KEY, starts_at + cost / entry.weight, flow)
      end
    end
  end
end

-- Virtual time is in seconds of refill, so the flows' positions are invalid under new limits.
local function reset_flows_if_limits_changed()
  local limits_version = state.stated.at .. ' ' .. #list_bucket_states()
  if state.terms ~= limits_version then
    state.terms, state.virtual_time = limits_version, 0
    redis.call('ZUNIONSTORE', FLOWS_KEY, 1, FLOWS_KEY, 'WEIGHTS', 0)
    redis.call('EXPIRE', FLOWS_KEY, KEY_TTL_SECONDS)
  end
end

local function list_queue()
  local queue, written = {}, {}
  for _, stored in ipairs(redis.call('HVALS', ENTRIES_KEY)) do
    local entry = cjson.decode(stored)
    if state.workers[entry.worker] then
      local usage, _, writes, awaited_key = estimate_usage(entry)
      -- Only the first entry is charged for a cold prefix.
      for _, key in ipairs(writes) do statuses[key], written[key] = 'writing', true end
      queue[#queue + 1] = {
        entry.id, entry.weight, usage.input_tokens, usage.output_tokens, entry.calls_left,
        awaited_key ~= nil and not written[awaited_key], get_ceiling(entry),
      }
    end
  end
  return queue
end
