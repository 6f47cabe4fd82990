-- A task is a field of the HASH: "interval due", and while leased "interval due receipt". Its score
-- in the ZSET is when a worker should next take it: its due time, or the end of its lease.
local function now_ms()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

local function read_task(tasks, name)
  local interval, due, holder = string.match(redis.call('HGET', tasks, name) or '', '^(%d+) (%d+) ?(.*)$')
  return interval and tonumber(interval), due and tonumber(due), holder
end

local function write_task(queue, tasks, name, interval, due, holder, lease_end)
  redis.call('HSET', tasks, name, string.format('%.0f %.0f', interval, due) .. (holder and ' ' .. holder or ''))
  redis.call('ZADD', queue, lease_end or due, name)
end
