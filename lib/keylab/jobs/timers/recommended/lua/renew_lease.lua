-- Extend a lease, if it still holds the task's tick.
-- KEYS: the ZSET of due times, the HASH of tasks. ARGV: the name, the lease's key, its length.
-- include permitted.lua
-- include clock.lua
-- include tasks.lua
local _, _, holder = read_task(KEYS[2], ARGV[1])
if holder == ARGV[2] then redis.call('ZADD', KEYS[1], 'XX', now_ms(KEYS[2]) + ARGV[3], ARGV[1]) end
