-- KEYS: a job's SET. ARGV: how person keys start, then the fields. Reply: every value, flat.
local values = {}
for _, code in ipairs(redis.call('SMEMBERS', KEYS[1])) do
  for _, value in ipairs(redis.call('HMGET', ARGV[1] .. code, unpack(ARGV, 2))) do
    values[#values + 1] = value
  end
end
return values
