-- Record a login, unless a later one is known, and remove up to 10 expired ones.
-- KEYS: the ZSET of logins. ARGV: the id, the time, the window.
-- include permitted.lua
-- include clock.lua
-- include expect.lua
-- include remove_expired.lua
expect(KEYS[1], 'zset')
redis.call('ZADD', KEYS[1], 'GT', ARGV[2], ARGV[1])
-- A client whose clock runs ahead must not sweep out other users' live logins.
local now = math.min(tonumber(ARGV[2]), now_ms(KEYS[1]))
remove_expired(KEYS[1], now - ARGV[3], 10)
