-- Lease the tick that has been due longest.
-- KEYS: the receipt, the ZSET, the HASH. ARGV: the lease, the longest sleep.
-- Reply: {name, due time}, or the milliseconds to sleep.
-- include expect.lua
-- include once.lua
-- include tasks.lua
local sleep = tonumber(ARGV[2])
local tick = once(KEYS[1], function()
  local first = read('zset', 'ZRANGE', KEYS[2], 0, 0, 'WITHSCORES')
  if #first == 0 then return {} end
  local name, now = first[1], now_ms()
  sleep = math.min(sleep, tonumber(first[2]) - now)
  if sleep > 0 then return {} end
  expect(KEYS[3], 'hash')
  local interval, due, holder = read_task(KEYS[3], name)
  if not interval then error('the task ' .. name .. ' is missing from ' .. KEYS[3], 0) end
  -- An abandoned tick runs again as it was. Otherwise missed ticks become one, the latest.
  if holder == '' then due = due + math.floor((now - due) / interval) * interval end
  redis.call('DEL', KEYS[1]) -- a script that starts by deleting may write at maxmemory
  write_task(KEYS[2], KEYS[3], name, interval, due, KEYS[1], now + ARGV[1])
  return { name, string.format('%.0f', due) }
end, ARGV[1])
return #tick > 0 and tick or sleep
