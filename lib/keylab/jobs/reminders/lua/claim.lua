-- Claim the users who have been due longest.
-- KEYS: the receipt, the ZSET. ARGV: now, the new due time, the limit (at most 1,000).
-- Reply: the ids claimed.
-- include expect.lua
-- include once.lua
return once(KEYS[1], function()
  local users = read('zset', 'ZRANGE', KEYS[2], '-inf', ARGV[1], 'BYSCORE', 'LIMIT', 0, ARGV[3])
  local moves = {}
  for i, user in ipairs(users) do
    moves[2 * i - 1], moves[2 * i] = ARGV[2], user
  end
  if #users > 0 then redis.call('ZADD', KEYS[2], unpack(moves)) end
  return users
end)
