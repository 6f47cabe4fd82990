-- Set one field if the record exists, and give it the record's TTL.
-- KEYS: the field's key, then the other fields' keys. Last comes an optional key that must not
--   exist: another data set's format key.
-- ARGV: the number of fields; 1 if that last key is given, else 0; the value.
-- Reply: -1 if the last key exists.
-- include permitted.lua
if ARGV[2] == '1' and redis.call('EXISTS', KEYS[#KEYS]) == 1 then return -1 end
for i = 1, tonumber(ARGV[1]) do
  local deadline = redis.call('PEXPIRETIME', KEYS[i])
  if deadline == -1 then return redis.call('SET', KEYS[1], ARGV[3]) end
  if deadline > 0 then return redis.call('SET', KEYS[1], ARGV[3], 'PXAT', deadline) end
end
