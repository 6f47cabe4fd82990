-- Read everyone who has a job, in one step.
-- KEYS: the job's SET. ARGV: the prefix of person keys, then the fields to read.
-- Reply: all the values in one flat list.
local values = {}
for _, code in ipairs(redis.call('SMEMBERS', KEYS[1])) do
  for _, value in ipairs(redis.call('HMGET', ARGV[1] .. code, unpack(ARGV, 2))) do
    values[#values + 1] = value
  end
end
return values
