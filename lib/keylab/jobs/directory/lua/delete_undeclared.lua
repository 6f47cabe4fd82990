-- Delete a person. It builds the name of their job's SET, which Cluster does not allow.
-- KEYS: the person's HASH. ARGV: the prefix of job keys, the code.
-- Reply: 1 if the person existed, else 0.
local job = redis.call('HGET', KEYS[1], 'job')
if not job then return 0 end
redis.call('SREM', ARGV[1] .. job, ARGV[2])
return redis.call('DEL', KEYS[1])
