-- A plain HSET would bring a deleted or expired record back, with one field and no TTL.
-- KEYS: a HASH. ARGV: a field, its value.
-- include permitted.lua
if redis.call('EXISTS', KEYS[1]) == 1 then redis.call('HSET', KEYS[1], ARGV[1], ARGV[2]) end
