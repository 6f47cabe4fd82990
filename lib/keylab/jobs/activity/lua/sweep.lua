-- Delete a limited number of expired logins.
-- KEYS: the ZSET of logins. ARGV: the latest time that has expired, the most to delete.
-- Reply: how many were deleted.
-- include permitted.lua
-- include expect.lua
-- include remove_expired.lua
expect(KEYS[1], 'zset')
return remove_expired(KEYS[1], ARGV[1], tonumber(ARGV[2]))
