-- KEYS: the ZSET, the HASH. ARGV: the name, the claim's receipt, the lease.
-- include tasks.lua
local _, _, holder = read_task(KEYS[2], ARGV[1])
if holder == ARGV[2] then redis.call('ZADD', KEYS[1], now_ms() + ARGV[3], ARGV[1]) end
