-- Give a new due time to the users who are due. Hashes have no MGET, and a script is quicker than a
-- pipeline of HGETs.
-- KEYS: the users' hashes. ARGV: now, the new due time, the most to update.
-- Reply: the keys that were updated.
local now, most, moved = tonumber(ARGV[1]), tonumber(ARGV[3]), {}
for _, key in ipairs(KEYS) do
  local due = redis.call('HGET', key, 'due')
  if due and tonumber(due) <= now then
    redis.call('HSET', key, 'due', ARGV[2])
    moved[#moved + 1] = key
    if #moved == most then break end
  end
end
return moved
