-- The batch that a flusher of version 1 left open.
-- KEYS: the counts, the idle times, the batch, the stream.
-- Reply: {the stream's id or '', the batch's number, {id, likes, ...}}.
-- include permitted.lua
-- include expect.lua
local id, number = unpack(read('hash', 'HMGET', KEYS[4], 'id', 'batch'))
local batch = read('hash', 'HGETALL', KEYS[3])
if number then return { id, number, batch } end
-- It has no number, so a first flush broke off. If that was before it deleted the counts, the
-- batch is only a copy of them.
for i = 1, #batch, 2 do
  local count = read('hash', 'HGET', KEYS[1], batch[i]) or ''
  if (tonumber(count) or 0) < tonumber(batch[i + 1]) then return { id or '', 1, batch } end
end
return { '', 1, {} }
