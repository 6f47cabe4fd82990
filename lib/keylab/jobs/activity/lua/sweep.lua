-- KEYS: the ZSET of logins. ARGV: the latest expired time, the most to remove. Reply: how many.
-- include permitted.lua
-- include expect.lua
-- include remove_expired.lua
expect(KEYS[1], 'zset')
return remove_expired(KEYS[1], ARGV[1], tonumber(ARGV[2]))
