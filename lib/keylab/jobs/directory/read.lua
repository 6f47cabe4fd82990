-- KEYS: people's hashes. ARGV: the job, then the fields.
-- Reply: the fields of each person who still has that job.
-- include expect.lua
local rows = {}
for _, person in ipairs(KEYS) do
  local row = redis.pcall('HMGET', person, 'job', unpack(ARGV, 2))
  if row.err then expect(person, 'hash') error(row.err, 0) end
  if table.remove(row, 1) == ARGV[1] then rows[#rows + 1] = row end
end
return rows
