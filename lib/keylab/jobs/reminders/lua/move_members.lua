-- Replace the members that are still in the SET. If SREM replies 0, another worker came first.
-- KEYS: the SET. ARGV: the new due time, then the old members. Reply: the ids that were updated.
local moved = {}
for i = 2, #ARGV do
  if redis.call('SREM', KEYS[1], ARGV[i]) == 1 then
    local user = string.match(ARGV[i], '^(.*):')
    redis.call('SADD', KEYS[1], user .. ':' .. ARGV[1])
    moved[#moved + 1] = user
  end
end
return moved
