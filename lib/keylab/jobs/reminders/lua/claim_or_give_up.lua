-- Of the users due longest, claim those seen recently enough and remove the others.
-- KEYS: the receipt, the ZSET of due times, the HASH of give-up times.
-- ARGV: now, the new due time, the limit (at most 1,000). Reply: the ids claimed.
-- include expect.lua
-- include once.lua
return once(KEYS[1], function()
  expect(KEYS[2], 'zset')
  expect(KEYS[3], 'hash')
  local claimed = {}
  for _, user in ipairs(redis.call('ZRANGE', KEYS[2], '-inf', ARGV[1], 'BYSCORE', 'LIMIT', 0, ARGV[3])) do
    if tonumber(redis.call('HGET', KEYS[3], user)) < tonumber(ARGV[1]) then
      redis.call('ZREM', KEYS[2], user)
      redis.call('HDEL', KEYS[3], user)
    else
      redis.call('ZADD', KEYS[2], ARGV[2], user)
      claimed[#claimed + 1] = user
    end
  end
  return claimed
end)
