-- HSET clears a field's TTL, so the two go together.
-- KEYS: the HASH of logins. ARGV: the id, the time, the window.
-- include expect.lua
expect(KEYS[1], 'hash')
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
redis.call('HPEXPIRE', KEYS[1], ARGV[3], 'FIELDS', 1, ARGV[1])
