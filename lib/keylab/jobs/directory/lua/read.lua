-- Read one page of people.
-- KEYS: their hashes. ARGV: the job, then the fields to read.
-- Reply: those fields of each person who still has that job.
-- include permitted.lua
-- include expect.lua
local rows = {}
for _, person in ipairs(KEYS) do
  local row = read('hash', 'HMGET', person, 'job', unpack(ARGV, 2))
  if table.remove(row, 1) == ARGV[1] then rows[#rows + 1] = row end
end
return rows
