-- Move a task on to its next tick, if this claim still holds it.
-- KEYS: the writer, the lease, the ZSET, the HASH. ARGV: the request's number, the name.
-- Reply: 1 if it did, else 0.
-- include permitted.lua
-- include expect.lua
-- include at_most_once.lua
-- include tasks.lua
return at_most_once(function()
  expect(KEYS[3], 'zset')
  expect(KEYS[4], 'hash')
  local interval, due, holder = read_task(KEYS[4], ARGV[2])
  if holder ~= KEYS[2] then return false end
  redis.call('DEL', KEYS[2]) -- a script that starts by deleting may write at maxmemory
  write_task(KEYS[3], KEYS[4], ARGV[2], interval, due + interval)
  return 1
end)
