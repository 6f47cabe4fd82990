-- KEYS: the person's HASH. ARGV: how job keys start, the code. Reply: 1 if they were there, else 0.
local job = redis.call('HGET', KEYS[1], 'job')
if not job then return 0 end
redis.call('SREM', ARGV[1] .. job, ARGV[2])
return redis.call('DEL', KEYS[1])
