-- Count one like, and ignore a resend of it.
-- KEYS: the writer, the user's HASH. ARGV: the request's number. Reply: the user's likes.
-- include permitted.lua
-- include expect.lua
-- include at_most_once.lua
return at_most_once(function()
  expect(KEYS[2], 'hash')
  return redis.call('HINCRBY', KEYS[2], 'likes', 1)
end)
