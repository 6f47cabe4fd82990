-- Read the batch that a flusher of version 1 left unfinished, so that it can be saved.
-- KEYS: the HASH of counts, the ZSET of idle times, and version 1's batch and stream keys.
-- Reply: {the stream's id or '', the batch's number, {id, likes, ...}}.
-- include permitted.lua
-- include expect.lua
local id, number = unpack(read('hash', 'HMGET', KEYS[4], 'id', 'batch'))
local batch = read('hash', 'HGETALL', KEYS[3])
if number then return { id, number, batch } end
-- The batch has no number, so the very first flush was interrupted. If that happened before it
-- deleted the counts, the batch is only a copy of them and must not be saved.
for i = 1, #batch, 2 do
  local count = read('hash', 'HGET', KEYS[1], batch[i]) or ''
  if (tonumber(count) or 0) < tonumber(batch[i + 1]) then return { id or '', 1, batch } end
end
return { '', 1, {} }
