-- Give a new due time to those of the users who are still due.
-- KEYS: the HASH. ARGV: now, the new due time, then the ids. Reply: the ids that were updated.
local moved = {}
for i = 3, #ARGV do
  local due = redis.call('HGET', KEYS[1], ARGV[i])
  if due and tonumber(due) <= tonumber(ARGV[1]) then
    redis.call('HSET', KEYS[1], ARGV[i], ARGV[2])
    moved[#moved + 1] = ARGV[i]
  end
end
return moved
