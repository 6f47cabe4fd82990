-- Add a task, change its interval, or cancel it.
-- KEYS: the ZSET, the HASH. ARGV: the name; then the interval and the first delay, or nothing.
-- include expect.lua
-- include tasks.lua
expect(KEYS[1], 'zset')
expect(KEYS[2], 'hash')
if not ARGV[2] then
  redis.call('ZREM', KEYS[1], ARGV[1])
  redis.call('HDEL', KEYS[2], ARGV[1])
elseif read_task(KEYS[2], ARGV[1]) ~= tonumber(ARGV[2]) then
  write_task(KEYS[1], KEYS[2], ARGV[1], tonumber(ARGV[2]), now_ms() + ARGV[3])
end
