-- An exhibit. KEYS: the four field values, which are no keys. ARGV: the prefix.
local person = ARGV[1] .. 'person:' .. KEYS[1]
redis.call('HSET', person, 'national_code', KEYS[1], 'first_name', KEYS[2], 'last_name', KEYS[3], 'job', KEYS[4])
redis.call('SADD', ARGV[1] .. 'job:' .. KEYS[4], KEYS[1])
