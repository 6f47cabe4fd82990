-- Add or replace a person. It builds the name of the old job's SET, which Cluster does not allow.
-- KEYS: the person's HASH, their new job's SET.
-- ARGV: the prefix of job keys, the code, then fields and values.
local old_job = redis.call('HGET', KEYS[1], 'job')
if old_job then redis.call('SREM', ARGV[1] .. old_job, ARGV[2]) end
redis.call('HSET', KEYS[1], unpack(ARGV, 3))
redis.call('SADD', KEYS[2], ARGV[2])
