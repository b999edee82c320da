-- One worker's sync with a pool. The worker reports on its calls and adds queue entries. The script
-- then grants as many entries as the buckets allow, for any worker, and returns this worker's
-- reservations.

local WORKER_TIMEOUT_SECONDS = 5  -- A worker that has not synced for this long is removed.

advance_time()

for id, worker in pairs(state.workers) do
  if worker.at < now - WORKER_TIMEOUT_SECONDS then state.workers[id] = nil end
end
state.workers[request.worker] = {at = now, unseen = request.unseen, expected = request.expected}

for _, report in ipairs(request.reports) do
  update_prefix_statuses(report)
  apply_report(report, has_backlog)
end
reset_flows_if_limits_changed()
for _, id in ipairs(request.withdrawn) do remove_entry(id) end
for _, entry in ipairs(request.tickets) do
  entry.worker = request.worker
  redis.call('HSET', ENTRIES_KEY, entry.id, cjson.encode(entry))
  enqueue(entry.id)
end
requeue_prefix_waiters()
local next_grant_in = dispatch_entries()

local grants = {}
for _, stored in ipairs(redis.call('LPOP', pool_key .. ':grants:' .. request.worker, 1e5) or {}) do
  grants[#grants + 1] = cjson.decode(stored)
end
local expected = {}
for name, own_amount in pairs(request.expected) do
  expected[name] = sum_across_workers('expected', name) - own_amount
end

if request.worker == '' then  -- A read-only request must not extend an idle pool's TTL.
  redis.call('SET', pool_key, cjson.encode(state), 'XX', 'KEEPTTL')
else
  redis.call('SET', pool_key, cjson.encode(state), 'EX', KEY_TTL_SECONDS)
end
if #request.tickets > 0 or next_grant_in then
  for _, key in ipairs({ENTRIES_KEY, QUEUE_KEY, FLOWS_KEY, WAITERS_KEY}) do
    redis.call('EXPIRE', key, KEY_TTL_SECONDS)
  end
end

return cjson.encode({
  grants = grants,
  next_grant_in = next_grant_in,
  supplies = list_bucket_states(),
  pause = state.pause and {
    reason = state.pause.reason, bucket = state.pause.bucket, seconds = state.pause.ends_at - now,
  },
  gap = state.gap,
  next_call_in = math.max(state.next_at - now, 0),
  scale = state.scale,
  expected_elsewhere = expected,
  queue = request.survey and list_queue() or nil,
})
