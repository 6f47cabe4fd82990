-- The MGET that hashes lack. KEYS: hashes. ARGV: a field. Reply: its value in each, or nil.
-- include expect.lua
local values = {}
for i, key in ipairs(KEYS) do values[i] = read('hash', 'HGET', key, ARGV[1]) end
return values
