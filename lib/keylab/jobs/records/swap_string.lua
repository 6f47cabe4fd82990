-- KEYS: a string. ARGV: its value as last read, its new value. Reply: 1, or 0 if it has changed.
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[2], 'KEEPTTL')
return 1
