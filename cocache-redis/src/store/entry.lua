-- Every write to an entry, as one atomic step. It follows key.lua.

local channel, event, value, id, grace, version, tags = unpack(ARGV, 4)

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

local function store_record(call)
  -- A first write that needs memory, so that a full server refuses the record.
  local room = call('SET', key, '')
  if room.ok then
    local time = now()
    redis.call('DEL', key)
    redis.call('HSET', key, 'id', id, 'value', value, 'version', version, 'tags', tags,
      'stored_at', time, 'fresh_until', ttl == '0' and 0 or time + ttl)
    if ttl ~= '0' then
      redis.call('PEXPIRE', key, ttl + grace)
    end
  end
  return room
end

-- No value stands for one that has expired, and a TTL of 0 for none.
local function store(call)
  if not value then
    return redis.call('DEL', key)
  elseif id then
    return store_record(call)
  elseif ttl == '0' then
    return call('SET', key, value)
  end
  return call('SET', key, value, 'PX', ttl)
end

if op == 'lease' and kind == 'string' then
  local found = small_string()
  return found and { 'filled', found, redis.call('PTTL', key) } or { 'large' }

-- A record with dependencies stays. The client reads records from then on.
elseif op == 'lease' and kind == 'hash' and string.sub(redis.pcall('HMGET', key, 'tags')[1] or '', 1, 1) == '[' then
  return { 'changed' }

-- `replace` is `lease` for a key whose value the client has found to be undecodable.
elseif op == 'lease' or op == 'replace' then
  return lease((kind == 'none' and op == 'lease') and 'granted' or 'replaced')

-- A fill without a value releases the lease. A record that carried it stays.
elseif op == 'fill' then
  if token ~= (kind == 'lease' and holder or kind == 'hash' and record_lease()) then
    return 0
  elseif kind == 'hash' and not value then
    redis.call('HDEL', key, 'lease')
  else
    store(redis.call)
  end

elseif op == 'expire' then
  if kind == 'string' and redis.call('PTTL', key) == -1 then
    redis.call('PEXPIRE', key, ttl)
  end

-- A set without a value evicts.
elseif op == 'set' then
  if kind ~= 'write' or not evict() then
    store(redis.call)
  end

elseif op == 'fence' or op == 'hold' then
  local is_contended, deadline = evict(), now() + ttl
  if is_contended or op == 'hold' then
    redis.call('ZADD', key, deadline, 'write:' .. token)
    expire_with_last_writer()
  else
    redis.call('ZADD', key, '0', 'alone', deadline, 'write:' .. token)
    redis.call('PEXPIREAT', key, deadline)
  end

elseif op == 'unfence' then
  if not (kind == 'write' and holder == token and alone) then
    if kind == 'write' then
      redis.call('ZREM', key, 'write:' .. token)
    end
    if evict() then
      expire_with_last_writer()
    end
  elseif not (value and store(redis.pcall).ok) then
    redis.call('DEL', key)
  end
end

-- The answer is 2 if the change was published too. If not, the client publishes it.
if event ~= '' and type(redis.pcall('PUBLISH', channel, event)) == 'number' then
  return 2
end
return 1
