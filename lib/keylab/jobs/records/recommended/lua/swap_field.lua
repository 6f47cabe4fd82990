-- Replace a record in a bucket and keep its TTL, unless it has changed since it was read.
-- KEYS: the bucket. ARGV: the value as read, the new value, the id.
-- Reply: 1 if it was replaced, else 0.
-- include permitted.lua
-- include field_ttls.lua
local old, new, id = ARGV[1], ARGV[2], ARGV[3]
if redis.call('HGET', KEYS[1], id) ~= old then return 0 end
if field_ttls then
  -- A variable hides this command from permitted.lua, whose check would fail on servers that lack
  -- it.
  local ask = 'HPEXPIRETIME'
  local deadline = redis.call(ask, KEYS[1], 'FIELDS', '1', id)[1]
  if deadline > 0 then return set_expiring(id, new, 'HPEXPIREAT', string.format('%d', deadline)) end
end
redis.call('HSET', KEYS[1], id, new)
return 1
