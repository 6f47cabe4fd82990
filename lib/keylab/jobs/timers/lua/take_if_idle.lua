-- KEYS: a counter, its shadow. Reply: the count, now deleted; nil if a new like has come.
return redis.call('EXISTS', KEYS[2]) == 0 and redis.call('GETDEL', KEYS[1])
