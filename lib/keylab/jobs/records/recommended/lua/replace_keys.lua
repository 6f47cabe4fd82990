-- Replace or delete a record. It does nothing if the format key has changed since the client read
-- it, because the schema may have gained a field that the client would leave behind.
-- KEYS: the keys of the fields to set, then of the fields to delete. On a single server, the format
--   key follows. Last comes an optional key that must not exist: another data set's format key.
-- ARGV: the number of fields; 1 if that last key is given, else 0; the format as the client read
--   it, or '' on a cluster; the TTL, or 0 for none; then the values to set.
-- Reply: 1 if it wrote, 0 if the format has changed, -1 if the last key exists.
-- include permitted.lua
local fields, ttl = tonumber(ARGV[1]), ARGV[4]
if ARGV[2] == '1' and redis.call('EXISTS', KEYS[#KEYS]) == 1 then return -1 end
if ARGV[3] ~= '' and redis.call('GET', KEYS[fields + 1]) ~= ARGV[3] then return 0 end
local deadline -- All the fields expire at the same moment.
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
