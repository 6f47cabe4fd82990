-- One page of an index. A cursor means something only to the process that gave it, so after a
-- restart, a failover or a move of the slot, the scan starts again.
-- KEYS: the SET. ARGV: the cursor, the process that gave it, the page size.
-- Reply: the next cursor, this process, the codes.
-- include expect.lua
expect(KEYS[1], 'set')
local info = redis.pcall('INFO', 'server')
local process = type(info) == 'string' and string.match(info, 'run_id:(%x+)') or ''
local page = redis.call('SSCAN', KEYS[1], process == ARGV[2] and ARGV[1] or 0, 'COUNT', ARGV[3])
return { page[1], process, page[2] }
