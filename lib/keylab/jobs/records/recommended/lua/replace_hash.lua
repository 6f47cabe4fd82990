-- Replace a record: set the new fields, and then delete the old ones that remain. It does not start
-- with DEL, because in a migrating slot Redis aborts a script that uses a key which is gone.
-- KEYS: the HASH. ARGV: its TTL, or 0 for none, then its fields and values.
-- include permitted.lua
-- include expect.lua
local old, kept = read('hash', 'HKEYS', KEYS[1]), {}
for first = 2, #ARGV, 1000 do -- unpack cannot take many thousands of values.
  redis.call('HSET', KEYS[1], unpack(ARGV, first, math.min(first + 999, #ARGV)))
end
for i = 2, #ARGV, 2 do kept[ARGV[i]] = true end
for _, field in ipairs(old) do
  if not kept[field] then redis.call('HDEL', KEYS[1], field) end
end
if ARGV[1] == '0' then redis.call('PERSIST', KEYS[1]) else redis.call('PEXPIRE', KEYS[1], ARGV[1]) end
