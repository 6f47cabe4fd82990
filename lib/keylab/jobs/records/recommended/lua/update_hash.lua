-- Set one field, but only if the record exists. A plain HSET would bring a deleted or expired
-- record back, with one field and no TTL.
-- KEYS: the HASH. ARGV: the field, its value.
-- include permitted.lua
if redis.call('EXISTS', KEYS[1]) == 1 then redis.call('HSET', KEYS[1], ARGV[1], ARGV[2]) end
