-- An exhibit of a flawed recipe: it leaves the person in their old job's SET.
-- KEYS: the person's HASH, the job's SET. ARGV: the code, then fields and values.
redis.call('HSET', KEYS[1], unpack(ARGV, 2))
redis.call('SADD', KEYS[2], ARGV[1])
