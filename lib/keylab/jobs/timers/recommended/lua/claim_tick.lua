-- Lease the tick that has been due longest.
-- KEYS: the lease, which is new, the ZSET, the HASH. ARGV: 1, the lease's length, the longest sleep.
-- Reply: {'tick', name, due time}, {'sleep', milliseconds}, {'empty'} if there is no task, or
-- {'lost', name} for a task that was missing from the HASH, and has now left the ZSET too.
-- include permitted.lua
-- include at_most_once.lua
-- include clock.lua
-- include expect.lua
-- include tasks.lua
local lease, queue, tasks = unpack(KEYS)
local instead = { 'empty' } -- the reply if no tick is leased
return at_most_once(function()
  expect(tasks, 'hash')
  local name, score = unpack(read('zset', 'ZRANGE', queue, 0, 0, 'WITHSCORES'))
  if not name then
    for _, unqueued in ipairs(redis.call('HKEYS', tasks)) do -- none, unless the ZSET was lost
      local _, due = read_task(tasks, unqueued)
      if due then redis.call('ZADD', queue, due, unqueued) end
    end
    return false
  end
  local now = now_ms(queue)
  if tonumber(score) > now then
    instead = { 'sleep', math.min(tonumber(ARGV[3]), tonumber(score) - now) }
    return false
  end
  local interval, due, holder = read_task(tasks, name)
  if not interval then
    redis.call('ZREM', queue, name)
    instead = { 'lost', name }
    return false
  end
  -- An abandoned tick runs again as it was. Otherwise missed ticks become one, the latest.
  if holder == '' then due = due + math.floor((now - due) / interval) * interval end
  redis.call('DEL', lease) -- a script that starts by deleting may write at maxmemory
  write_task(queue, tasks, name, interval, due, lease, now + ARGV[2])
  return { 'tick', name, string.format('%.0f', due) }
end, ARGV[2]) or instead
