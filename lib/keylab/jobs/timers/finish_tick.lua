-- Move a task on to its next tick, if this claim still holds it.
-- KEYS: the claim's receipt, the ZSET, the HASH. ARGV: the name. Reply: 1 if it did, else 0.
-- include expect.lua
-- include tasks.lua
expect(KEYS[2], 'zset')
expect(KEYS[3], 'hash')
local interval, due, holder = read_task(KEYS[3], ARGV[1])
if holder ~= KEYS[1] then return 0 end
write_task(KEYS[2], KEYS[3], ARGV[1], interval, due + interval)
redis.call('DEL', KEYS[1])
return 1
