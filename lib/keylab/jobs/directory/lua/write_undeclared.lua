-- Add, replace or delete a person. It builds the names of the SETs, which Cluster does not allow.
-- KEYS: the person's HASH. ARGV: how job keys start, the code; then fields and values, or none.
-- Reply: 1 if the person was there, else 0.
local old_job = redis.call('HGET', KEYS[1], 'job')
if old_job then redis.call('SREM', ARGV[1] .. old_job, ARGV[2]) end
if #ARGV > 2 then
  redis.call('HSET', KEYS[1], unpack(ARGV, 3))
  redis.call('SADD', ARGV[1] .. redis.call('HGET', KEYS[1], 'job'), ARGV[2])
else
  redis.call('DEL', KEYS[1])
end
return old_job and 1 or 0
