-- Count the members that two sets share.
-- KEYS: two sets. Reply: {their two sizes, the number of shared members}.
-- include permitted.lua
-- include size.lua
local a, b = size(KEYS[1]), size(KEYS[2])
if math.min(a, b) <= 0 then return { a, b, 0 } end
return { a, b, redis.call('SINTERCARD', 2, KEYS[1], KEYS[2]) }
