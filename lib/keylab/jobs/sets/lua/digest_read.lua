-- KEYS: a set and its digest, twice. Reply: {size, digest} for each.
-- include expect.lua
local replies = {}
for i = 1, 3, 2 do
  expect(KEYS[i], 'set')
  expect(KEYS[i + 1], 'string')
  local size, digest = redis.call('SCARD', KEYS[i]), redis.call('GET', KEYS[i + 1])
  if size > 0 and not digest then return redis.error_reply(KEYS[i] .. ' was not written through Digest') end
  replies[#replies + 1] = { size, digest }
end
return replies
