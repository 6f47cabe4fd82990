-- Delete a batch that SQL now has, unless a later one has taken its place.
-- KEYS: the batch, the stream. ARGV: the stream's id, the batch's number.
local id, number = unpack(redis.call('HMGET', KEYS[2], 'id', 'batch'))
if id == ARGV[1] and number == ARGV[2] then redis.call('DEL', KEYS[1]) end
