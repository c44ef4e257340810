-- Every write to an entry, as one atomic step on one key.
--
-- Leases and fences are sorted sets with an expiry, so no value can be mistaken for one:
--   lease:  `lease:<token>`, scored with the lease's whole life in ms
--   fence:  `write:<token>` for each writer, scored with its deadline in ms since the epoch,
--           and `alone`, scored 0, for as long as it is uncontended
--
-- At its memory limit Redis refuses a script whose first write needs memory. So evictions and
-- fences begin with a removal and get through, while leases and values are refused.

local key = KEYS[1]
local op, token, ttl, channel, event, value = unpack(ARGV)

-- A larger value is left to a connection on which it holds up no small reply.
local SMALL = 65536

-- `none`, `string`, `lease`, `write`, or the type of something foreign.
local kind = redis.call('TYPE', key).ok
local holder, score
if kind == 'zset' then
  local last = redis.call('ZRANGE', key, -1, -1, 'WITHSCORES')
  local marker, found = string.match(last[1], '^(%l+):(%x+)$')
  if (marker == 'lease' or marker == 'write') and #found == 32 and redis.call('PTTL', key) >= 0 then
    kind, holder, score = marker, found, tonumber(last[2])
  end
end

local function now()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Removes everything but the writers that are still alive. Returns whether there are any.
local function evict()
  if kind ~= 'write' then
    redis.call('DEL', key)
    return false
  end
  redis.call('ZREMRANGEBYSCORE', key, '-inf', now())
  return redis.call('EXISTS', key) == 1
end

local function expire_with_last_writer()
  redis.call('PEXPIREAT', key, tonumber(redis.call('ZRANGE', key, -1, -1, 'WITHSCORES')[2]))
end

-- No value stands for one that has expired, and a TTL of 0 for none.
local function store(call)
  if not value then
    return redis.call('DEL', key)
  elseif ttl == '0' then
    return call('SET', key, value)
  end
  return call('SET', key, value, 'PX', ttl)
end

-- `replace` is `lease` for a key whose value the client has found to be undecodable.
if op == 'lease' or op == 'replace' then
  if kind == 'write' then
    return { 'fenced' }
  elseif kind == 'lease' then
    return { 'held', holder, score - redis.call('PTTL', key) }
  elseif kind == 'string' and op == 'lease' then
    local found = redis.call('GET', key)
    return #found > SMALL and { 'large' } or { 'filled', found, redis.call('PTTL', key) }
  elseif kind ~= 'none' then
    redis.call('DEL', key)
  end
  redis.call('ZADD', key, ttl, 'lease:' .. token)
  redis.call('PEXPIRE', key, ttl)
  return { (kind == 'none' and op == 'lease') and 'granted' or 'replaced' }

-- A fill without a value releases the lease.
elseif op == 'fill' then
  if kind ~= 'lease' or holder ~= token then
    return 0
  end
  store(redis.call)

-- A set without a value evicts.
elseif op == 'set' then
  if kind ~= 'write' or not evict() then
    store(redis.call)
  end

elseif op == 'fence' or op == 'hold' then
  if not evict() and op == 'fence' then
    redis.call('ZADD', key, 0, 'alone')
  end
  redis.call('ZADD', key, now() + ttl, 'write:' .. token)
  expire_with_last_writer()

elseif op == 'unfence' then
  local alone = kind == 'write' and holder == token and redis.call('ZSCORE', key, 'alone')
  if not (value and alone and store(redis.pcall).ok) then
    if kind == 'write' then
      redis.call('ZREM', key, 'write:' .. token)
    end
    if evict() then
      expire_with_last_writer()
    end
  end
end

-- The answer is 2 if the change was published too. If not, the client publishes it.
if channel ~= '' and type(redis.pcall('PUBLISH', channel, event)) == 'number' then
  return 2
end
return 1
