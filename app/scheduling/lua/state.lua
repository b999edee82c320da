-- A pool is the rate-limit buckets of one organization and model group, and their queue. The files
-- in this directory are concatenated into one script, in the order: state, buckets, queue, sync.
-- Table keys are stored in Redis or shared with `pool_sync.py`.

local KEY_TTL_SECONDS = 3600

local pool_key = KEYS[1]
local request = cjson.decode(ARGV[1])
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6

local stored_state = redis.call('GET', pool_key)
local state = stored_state and cjson.decode(stored_state) or {
  at = now, virtual_time = 0, gap = 0, next_at = 0, refused_at = 0, workers = {}, buckets = {},
  recent_calls = 0, recent_refusals = 0,
}
state.scale = request.scale or state.scale or request.first_scale
-- Workers receive configuration changes at different times, so keep the newest limits.
if not state.stated or state.stated.at <= request.stated.at then state.stated = request.stated end
