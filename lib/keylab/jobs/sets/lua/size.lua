-- SCARD, or -1 for a key of another type. The client names it: a key need not be text.
local function size(key)
  local kind = redis.call('TYPE', key).ok
  if kind ~= 'set' and kind ~= 'none' then return -1 end
  return redis.call('SCARD', key)
end
