-- Replace a record in a bucket, unless it has changed since it was read.
-- KEYS: the bucket. ARGV: the value as read, the new value, the id. Reply: 1 if it did, else 0.
-- include permitted.lua
if redis.call('HGET', KEYS[1], ARGV[3]) ~= ARGV[1] then return 0 end
redis.call('HSET', KEYS[1], ARGV[3], ARGV[2])
return 1
