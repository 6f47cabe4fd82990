-- KEYS: two sets. Reply: their sizes, and the number of members that they share.
-- include size.lua
local a, b = size(KEYS[1]), size(KEYS[2])
return { a, b, math.min(a, b) > 0 and redis.call('SINTERCARD', 2, KEYS[1], KEYS[2]) or 0 }
