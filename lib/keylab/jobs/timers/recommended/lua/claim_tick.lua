-- Lease the tick that has been due longest.
-- KEYS: a new key for the lease, the ZSET of due times, the HASH of tasks.
-- ARGV: the request's number (always 1), the lease's length, the longest time to sleep.
-- Reply: {'tick', name, due time}; {'sleep', milliseconds} if no tick is due yet; {'empty'} if the
--   ZSET was empty; or {'lost', name} if a task was missing from the HASH, and so has been removed
--   from the ZSET too.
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
    -- This finds tasks only if the ZSET was lost, and then rebuilds it.
    for _, unqueued in ipairs(redis.call('HKEYS', tasks)) do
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
  -- A tick whose lease ran out runs again with the same due time. Otherwise skip any missed ticks,
  -- and run only the latest.
  if holder == '' then due = due + math.floor((now - due) / interval) * interval end
  -- Delete first: at maxmemory, Redis lets a script go on writing once it has made its first write.
  redis.call('DEL', lease)
  write_task(queue, tasks, name, interval, due, lease, now + ARGV[2])
  return { 'tick', name, string.format('%.0f', due) }
end, ARGV[2]) or instead
