-- KEYS: the logins, the user's HASH. ARGV: the id, the logins' type. Reply: {login time, likes}.
-- include expect.lua
expect(KEYS[1], ARGV[2])
expect(KEYS[2], 'hash')
local login = redis.call(ARGV[2] == 'zset' and 'ZSCORE' or 'HGET', KEYS[1], ARGV[1])
return { login and tonumber(login), redis.call('HGET', KEYS[2], 'likes') }
