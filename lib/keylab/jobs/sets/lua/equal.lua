-- Tell whether sets are equal, trying the cheapest test first. The sizes and the sample can only
-- show that sets differ. Only SINTERCARD can call them equal, so the answer is exact.
-- KEYS: one or more pairs of sets. Reply: for each pair, {its two sizes, 1 if equal or else 0}.
-- include permitted.lua
-- include size.lua
local function same(a, b, members)
  if members > 64 then
    local sample = redis.call('SRANDMEMBER', a, 16)
    for _, present in ipairs(redis.call('SMISMEMBER', b, unpack(sample))) do
      if present == 0 then return false end
    end
  end
  return members == 0 or redis.call('SINTERCARD', 2, a, b) == members
end

local replies = {}
for i = 1, #KEYS, 2 do
  local a, b = size(KEYS[i]), size(KEYS[i + 1])
  local equal = 0
  if a == b and a >= 0 and same(KEYS[i], KEYS[i + 1], a) then equal = 1 end
  replies[#replies + 1] = { a, b, equal }
end
return replies
