-- Take the users who have been due longest. Remove those who are past their give-up time, and claim
-- the others.
-- KEYS: the writer, the ZSET of due times, the HASH of give-up times.
-- ARGV: the request's number, now, the new due time, the limit (at most 1,000).
-- Reply: the ids claimed.
-- include permitted.lua
-- include expect.lua
-- include at_most_once.lua
return at_most_once(function()
  expect(KEYS[2], 'zset')
  expect(KEYS[3], 'hash')
  local claimed = {}
  for _, user in ipairs(redis.call('ZRANGE', KEYS[2], '-inf', ARGV[2], 'BYSCORE', 'LIMIT', 0, ARGV[4])) do
    -- A user whose give-up time is missing is claimed, and so does not block the others.
    local give_up = redis.call('HGET', KEYS[3], user)
    if give_up and tonumber(give_up) < tonumber(ARGV[2]) then
      redis.call('ZREM', KEYS[2], user)
      redis.call('HDEL', KEYS[3], user)
    else
      redis.call('ZADD', KEYS[2], ARGV[3], user)
      claimed[#claimed + 1] = user
    end
  end
  return #claimed > 0 and claimed
end) or {}
