-- Replace a packed record, unless it has changed since it was read.
-- KEYS: a string or a HASH. ARGV: the value as read, the new value; for a HASH, the field.
-- Reply: 1 if it was replaced, else 0.
local key, old, new, field = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
if (field and redis.call('HGET', key, field) or not field and redis.call('GET', key)) ~= old then return 0 end
if field then redis.call('HSET', key, field, new) else redis.call('SET', key, new, 'KEEPTTL') end
return 1
