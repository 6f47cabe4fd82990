-- Answer the blocking command in ARGV as it would if its timeout were over at once.
local name = table.remove(ARGV, 1):upper():sub(2)
table.remove(ARGV, name:find('MPOP') and 1 or #ARGV) -- the timeout
if name:find('MPOP') or name == 'LMOVE' or name == 'RPOPLPUSH' then
  return redis.call(name, unpack(ARGV))
end
for _, key in ipairs(ARGV) do -- These pop from the first key that has an item, and name it.
  local popped = redis.call(name, key)
  if type(popped) == 'string' then return { key, popped } end
  if popped and #popped > 0 then return { key, unpack(popped) } end
end
