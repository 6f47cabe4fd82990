-- Check that one SSCAN page of the first set's members is in the second set.
-- KEYS: two sets. ARGV: the cursor, the page size.
-- Reply: {their two sizes, 0 if a difference was found or else 1, the next cursor}.
-- include permitted.lua
-- include size.lua
local a, b = size(KEYS[1]), size(KEYS[2])
if a ~= b or a < 0 then return { a, b, 0, '0' } end
local cursor, page = unpack(redis.call('SSCAN', KEYS[1], ARGV[1], 'COUNT', ARGV[2]))
for first = 1, #page, 1000 do
  local found = redis.call('SMISMEMBER', KEYS[2], unpack(page, first, math.min(first + 999, #page)))
  for _, present in ipairs(found) do
    if present == 0 then return { a, b, 0, '0' } end
  end
end
return { a, b, 1, cursor }
