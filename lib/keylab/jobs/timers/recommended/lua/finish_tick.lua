-- Schedule a task's next tick, if this lease still holds the current one.
-- KEYS: the writer, the lease, the ZSET of due times, the HASH of tasks.
-- ARGV: the request's number, the task's name.
-- Reply: 1 if the tick was finished, else nil.
-- include permitted.lua
-- include expect.lua
-- include at_most_once.lua
-- include tasks.lua
return at_most_once(function()
  expect(KEYS[3], 'zset')
  expect(KEYS[4], 'hash')
  local interval, due, holder = read_task(KEYS[4], ARGV[2])
  if holder ~= KEYS[2] then return false end
  -- Delete first: at maxmemory, Redis lets a script go on writing once it has made its first write.
  redis.call('DEL', KEYS[2])
  write_task(KEYS[3], KEYS[4], ARGV[2], interval, due + interval)
  return 1
end)
