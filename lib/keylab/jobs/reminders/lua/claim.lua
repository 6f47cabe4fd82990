-- Claim the users who have been due longest.
-- KEYS: the writer, the ZSET.
-- ARGV: the request's number, now, the new due time, the limit (at most 1,000).
-- Reply: the ids claimed.
-- include permitted.lua
-- include expect.lua
-- include at_most_once.lua
return at_most_once(function()
  local users = read('zset', 'ZRANGE', KEYS[2], '-inf', ARGV[2], 'BYSCORE', 'LIMIT', 0, ARGV[4])
  local moves = {}
  for i, user in ipairs(users) do
    moves[2 * i - 1], moves[2 * i] = ARGV[3], user
  end
  if #users > 0 then redis.call('ZADD', KEYS[2], unpack(moves)) end
  return #users > 0 and users
end) or {}
