-- Read one page of a job's index. An SSCAN cursor is valid only in the server process that gave it,
-- so the scan starts again after a restart, a failover or a slot migration. The process is
-- recognised by the run_id in INFO. If that is not available, the whole index is read at once.
-- KEYS: the SET. ARGV: the cursor, the run_id of the process that gave it, the page size.
-- Reply: {the next cursor, this process's run_id, the codes}.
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
