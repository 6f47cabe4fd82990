-- Set one field if the record exists, with the record's TTL.
-- KEYS: the field's key, then the other fields' keys. ARGV: the value.
for _, key in ipairs(KEYS) do
  local deadline = redis.call('PEXPIRETIME', key)
  if deadline == -1 then return redis.call('SET', KEYS[1], ARGV[1]) end
  if deadline > 0 then return redis.call('SET', KEYS[1], ARGV[1], 'PXAT', deadline) end
end
