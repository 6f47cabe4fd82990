-- Two sets of the same size are equal if the first has no member that the second lacks.
-- KEYS: two sets, a scratch key. Reply: {their two sizes, 1 if they are equal or else 0}.
local a, b = redis.call('SCARD', KEYS[1]), redis.call('SCARD', KEYS[2])
if a ~= b then return { a, b, 0 } end
-- SDIFF would copy the whole difference into Lua, and DEL would free it while the server waits.
local only_in_first = redis.call('SDIFFSTORE', KEYS[3], KEYS[1], KEYS[2])
redis.call('UNLINK', KEYS[3])
return { a, b, only_in_first == 0 and 1 or 0 }
