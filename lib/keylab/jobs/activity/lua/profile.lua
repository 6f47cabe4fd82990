-- Read a user's login time and likes together.
-- KEYS: the ZSET of logins, the user's HASH. ARGV: the id. Reply: {login time, likes}.
-- include permitted.lua
-- include expect.lua
local login = read('zset', 'ZSCORE', KEYS[1], ARGV[1])
return { login and tonumber(login), read('hash', 'HGET', KEYS[2], 'likes') }
