-- Give a new due time to those of the users who are still due.
-- KEYS: their strings. ARGV: now, the new due time. Reply: the keys that were updated.
local moved = {}
for _, key in ipairs(KEYS) do
  local due = redis.call('GET', key)
  if due and tonumber(due) <= tonumber(ARGV[1]) then
    redis.call('SET', key, ARGV[2])
    moved[#moved + 1] = key
  end
end
return moved
