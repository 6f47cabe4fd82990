-- Set one field if the record exists, with the record's TTL.
-- KEYS: the field's key, then the other fields' keys. ARGV: the value.
for _, key in ipairs(KEYS) do
  local ttl = redis.call('PTTL', key)
  if ttl == -1 then return redis.call('SET', KEYS[1], ARGV[1]) end
  if ttl > 0 then return redis.call('SET', KEYS[1], ARGV[1], 'PX', ttl) end
end
