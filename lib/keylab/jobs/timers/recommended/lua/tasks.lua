-- A task is a field of the HASH: "interval due", and while leased "interval due lease". Its score
-- in the ZSET is when a worker should next take it: its due time, or the end of its lease.
local function read_task(tasks, name)
  local task = redis.call('HGET', tasks, name)
  local interval, due, holder = string.match(task or '', '^(%d+) (%d+) ?(.*)$')
  if interval then return tonumber(interval), tonumber(due), holder end
end

local function write_task(queue, tasks, name, interval, due, holder, lease_end)
  local task = string.format('%.0f %.0f', interval, due)
  if holder then task = task .. ' ' .. holder end
  redis.call('HSET', tasks, name, task)
  -- Never create the ZSET here. If it was lost, the next claim rebuilds it with every task, but a
  -- ZSET that held only this task would hide the loss.
  if redis.call('EXISTS', queue) == 1 then redis.call('ZADD', queue, lease_end or due, name) end
end
