-- Count one like, and ignore a resend of it.
-- KEYS: the writer, the HASH of counts, the ZSET of idle times.
-- ARGV: the request's number, the id, when the user will be idle, a generation for a new count.
-- include permitted.lua
-- include at_most_once.lua
-- include expect.lua
return at_most_once(function()
  local count = read('hash', 'HGET', KEYS[2], ARGV[2]) or '0 ' .. string.sub(ARGV[4], 1, 16)
  local likes, generation = string.match(count, '^(%d+)(.*)$')
  expect(KEYS[3], 'zset')
  redis.call('ZADD', KEYS[3], 'GT', ARGV[3], ARGV[2])
  redis.call('HSET', KEYS[2], ARGV[2], string.format('%.0f', likes + 1) .. generation)
  return 1
end)
