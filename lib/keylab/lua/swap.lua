-- Replace a string, unless it has changed since it was read.
-- KEYS: the string. ARGV: the value as read, the new value. Reply: 1 if it was replaced, else 0.
-- include permitted.lua
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[2], 'KEEPTTL')
return 1
