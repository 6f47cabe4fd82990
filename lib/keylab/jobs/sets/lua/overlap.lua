-- KEYS: two sets. Reply: their sizes, and the number of members that they share.
-- include permitted.lua
-- include size.lua
local a, b = size(KEYS[1]), size(KEYS[2])
if math.min(a, b) <= 0 then return { a, b, 0 } end
return { a, b, redis.call('SINTERCARD', 2, KEYS[1], KEYS[2]) }
