-- Replace or delete a record, unless the format has changed, and may have gained a field.
-- KEYS: the keys of the fields present, then of those absent; on one server, the format; perhaps
-- a key that must not exist. ARGV: how many fields there are; 1 if that last key is given; the
-- format as read, or '' on a cluster; the TTL or 0; then the values.
-- Reply: 1 if it did, 0 if the format has changed, -1 if that key exists.
-- include permitted.lua
local fields, ttl = tonumber(ARGV[1]), ARGV[4]
if ARGV[2] == '1' and redis.call('EXISTS', KEYS[#KEYS]) == 1 then return -1 end
if ARGV[3] ~= '' and redis.call('GET', KEYS[fields + 1]) ~= ARGV[3] then return 0 end
local deadline -- one for all the fields
for i = 1, fields do
  local key, value = KEYS[i], ARGV[i + 4]
  if not value then
    redis.call('DEL', key)
  elseif ttl == '0' then
    redis.call('SET', key, value)
  elseif deadline then
    redis.call('SET', key, value, 'PXAT', deadline)
  else
    redis.call('SET', key, value, 'PX', ttl)
    deadline = redis.call('PEXPIRETIME', key)
  end
end
return 1
