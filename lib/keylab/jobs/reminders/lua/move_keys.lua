-- Move the users who are still due.
-- KEYS: the receipt, then each user's string. ARGV: now, the new due time, then each user's id.
-- Reply: the ids moved.
-- include expect.lua
-- include once.lua
return once(KEYS[1], function()
  for i = 2, #KEYS do expect(KEYS[i], 'string') end
  local moved = {}
  for i = 2, #KEYS do
    local due = redis.call('GET', KEYS[i])
    if due and tonumber(due) <= tonumber(ARGV[1]) then
      redis.call('SET', KEYS[i], ARGV[2])
      moved[#moved + 1] = ARGV[i + 1]
    end
  end
  return moved
end)
