-- The catalog of caches. The times are Redis's own, in ms since the epoch.

local key, op, ttl, member = KEYS[1], ARGV[1], ARGV[3], ARGV[6]

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

if op == 'list' then
  -- An entry is removed by announcing it for the shortest time, which is 1 ms.
  return redis.call('ZRANGE', key, now + 2, '+inf', 'BYSCORE')
end
-- A first write that needs no memory, so that a full server takes the entry too.
redis.call('ZREMRANGEBYSCORE', key, '-inf', now)
redis.call('ZADD', key, now + ttl, member)
redis.call('PEXPIREAT', key, redis.call('ZRANGE', key, -1, -1, 'WITHSCORES')[2])
return {}
