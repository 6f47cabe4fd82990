-- Add a task, change its interval, or cancel it.
-- KEYS: the ZSET of due times, the HASH of tasks.
-- ARGV: the name, the interval, the first delay. With only the name, the task is cancelled.
-- include permitted.lua
-- include clock.lua
-- include expect.lua
-- include tasks.lua
expect(KEYS[1], 'zset')
expect(KEYS[2], 'hash')
if not ARGV[2] then
  redis.call('ZREM', KEYS[1], ARGV[1])
  redis.call('HDEL', KEYS[2], ARGV[1])
  return
end
local interval, due = read_task(KEYS[2], ARGV[1])
if interval ~= tonumber(ARGV[2]) then
  -- The very first task has to create the ZSET, because write_task never does.
  if redis.call('EXISTS', KEYS[2]) == 0 then redis.call('ZADD', KEYS[1], 0, ARGV[1]) end
  redis.call('HSET', KEYS[2], ARGV[1], '') -- now_ms needs a key that exists.
  write_task(KEYS[1], KEYS[2], ARGV[1], tonumber(ARGV[2]), now_ms(KEYS[2]) + ARGV[3])
elseif not redis.call('ZSCORE', KEYS[1], ARGV[1]) then
  write_task(KEYS[1], KEYS[2], ARGV[1], interval, due)
end
