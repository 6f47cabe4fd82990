-- KEYS: the writer, the user's HASH. ARGV: the request's number. Reply: the user's likes.
-- include expect.lua
-- include stamped.lua
return stamped(function()
  expect(KEYS[2], 'hash')
  return redis.call('HINCRBY', KEYS[2], 'likes', 1)
end)
