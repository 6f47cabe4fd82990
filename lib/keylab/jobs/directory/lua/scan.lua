-- One page of an index. A cursor means something only to the process that gave it, so after a
-- restart, a failover or a move of the slot, the scan starts again. Where INFO cannot name the
-- process, no cursor can be trusted, and the whole index is one page.
-- KEYS: the SET. ARGV: the cursor, the process that gave it, the page size.
-- Reply: the next cursor, this process, the codes.
-- include permitted.lua
-- include expect.lua
expect(KEYS[1], 'set')
local process
if not redis.acl_check_cmd or redis.acl_check_cmd('INFO') then
  local info = redis.pcall('INFO', 'server')
  if type(info) == 'string' then process = string.match(info, 'run_id:(%x+)') end
end
if not process then return { '0', '', redis.call('SMEMBERS', KEYS[1]) } end
local cursor = ARGV[1]
if process ~= ARGV[2] then cursor = 0 end
local page = redis.call('SSCAN', KEYS[1], cursor, 'COUNT', ARGV[3])
return { page[1], process, page[2] }
