-- Move the users who are still due.
-- KEYS: the receipt, then each user's HASH. ARGV: now, the new due time, then each one's field and id.
-- Reply: the ids moved.
-- include once.lua
return once(KEYS[1], function()
  local moved = {}
  for i = 2, #KEYS do
    local field, user = ARGV[2 * i - 1], ARGV[2 * i]
    local due = redis.call('HGET', KEYS[i], field)
    if due and tonumber(due) <= tonumber(ARGV[1]) then
      redis.call('HSET', KEYS[i], field, ARGV[2])
      moved[#moved + 1] = user
    end
  end
  return moved
end)
