-- An exhibit. KEYS: the person's HASH. ARGV: how job keys start, the code.
local job = redis.call('HGET', KEYS[1], 'job')
redis.call('DEL', KEYS[1])
return redis.call('SREM', ARGV[1] .. job, ARGV[2])
