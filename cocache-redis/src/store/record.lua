-- Reading records, leasing them, and the tokens of tags. It follows key.lua.

local function is_token(text)
  return text and #text == 32 and string.find(text, '^[0-9a-f]+$') ~= nil
end

-- `read_whole` is `read` on the connection for large replies.
if op == 'read' or op == 'read_whole' then
  if kind == 'string' then
    local value = op == 'read_whole' and redis.call('GET', key) or small_string()
    return value and { 'plain', value, redis.call('PTTL', key) } or { 'large', 'plain' }
  elseif kind == 'hash' then
    -- This keeps a large value out of Lua, as `small_string` does. HSTRLEN is an optional right.
    local size = op == 'read' and redis.pcall('HSTRLEN', key, 'value')
    if type(size) == 'number' and size > SMALL then
      return { 'large', 'record' }
    end
    local id, value, version, tags, stored_at, fresh_until =
      unpack(redis.call('HMGET', key, 'id', 'value', 'version', 'tags', 'stored_at', 'fresh_until'))
    if not is_token(id) then
      return { 'nothing' }
    elseif not (value and version and tags and string.find(tostring(stored_at) .. ' ' .. tostring(fresh_until), '^%d+ %d+$')) then
      return { 'damaged', id }
    end
    local time = now()
    local fresh_for = fresh_until == '0' and 'ever' or fresh_until - time
    if op == 'read' and #value + #tags > SMALL then
      return { 'large', type(size) == 'number' and 'record' or 'unmeasured' }
    end
    return { 'record', value, tags, id, version, fresh_for, redis.call('PTTL', key), time - stored_at }
  end
  return { 'nothing' }

-- What the client has seen is nothing, `plain`, or a record's id.
elseif op == 'lease' then
  local seen = ARGV[6]
  local id = kind == 'hash' and redis.call('HMGET', key, 'id')[1]
  local current = kind == 'string' and 'plain' or is_token(id) and id
  if current and current ~= seen then
    return { 'changed' }
  elseif not is_token(id) then
    return lease((current or kind == 'none') and 'granted' or 'replaced')
  end
  local held, age = record_lease()
  if held then
    return { 'held', held, age }
  end
  local time = now()
  redis.call('HSET', key, 'lease', string.format('%s %d %d', token, time, time + ttl))
  return { 'granted' }

-- The token of each key, which is made if there is none.
elseif op == 'token' then
  local time = now()
  -- With the time in it, a request that is sent twice cannot bring an evicted token back.
  local unused = string.sub(redis.sha1hex(token .. table.concat(redis.call('TIME'), ' ')), 1, 32)

  local function obtain(name, found)
    if found == 'write' then
      return { 'fenced' }
    end
    local held, made = string.match(found == 'string' and redis.call('GET', name) or '', '^(%x+) (%d+)$')
    if not is_token(held) then
      redis.call('SET', name, string.format('%s %d', unused, time), 'PX', ttl)
      return { 'token', unused, 0 }
    elseif redis.call('PTTL', name) < tonumber(ttl) then
      redis.call('PEXPIRE', name, ttl)
    end
    return { 'token', held, time - made }
  end

  local replies = { obtain(key, kind) }
  for index = 2, #KEYS do
    replies[index] = obtain(KEYS[index], (kind_of(KEYS[index])))
  end
  return replies
end
