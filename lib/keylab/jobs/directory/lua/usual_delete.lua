-- An exhibit of a flawed recipe: it fails for an absent person, and uses an undeclared key.
-- KEYS: the person's HASH. ARGV: the prefix of job keys, the code.
local job = redis.call('HGET', KEYS[1], 'job')
redis.call('DEL', KEYS[1])
return redis.call('SREM', ARGV[1] .. job, ARGV[2])
