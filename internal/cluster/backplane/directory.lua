#!lua
-- Carries out a request on one partition of the directory; see directory.go. KEYS: the partition.
-- ARGV: the request's head as JSON, the member, a new token, the ids to remove, and those to add.
--
-- A member is 24 hexadecimal digits, 8 for its shard and 16 for its incarnation. The fields are:
--   token, server, number   of the partition
--   c + client id           the members that are listed, one after another
--   s + member              the seq of its last request
--   l + member              the number of its last renewal, a space, and that lease in milliseconds
--   n + member              its notices as JSON: for each shard, the number of the request
local key, request, member = KEYS[1], cjson.decode(ARGV[1]), ARGV[2]
local shard = string.sub(member, 1, 8)

local function info(section, name)
  local text = redis.pcall('INFO', section)
  local at = type(text) == 'string' and string.find(text, name, 1, true)
  return at and string.sub(text, at + #name, at + #name + 39)
end
local run, history = info('server', 'run_id:'), info('replication', 'master_replid:')
local server = run and history and run .. history or ''

local head = redis.call('HMGET', key, 'token', 'server', 'number', 's' .. member, 'n' .. member)
local reply = { token = head[1], anonymous = server == '' }
if not head[1] or head[2] ~= server or head[1] == request.discard then
  reply.token = ARGV[3]
  redis.call('UNLINK', key)
  redis.call('HSET', key, 'token', reply.token, 'server', server)
end
if reply.token ~= request.token then return cjson.encode(reply) end
if tonumber(head[4] or 0) >= request.seq then return redis.error_reply('ERR the request has been overtaken') end

reply.number = tonumber(head[3] or 0) + 1
redis.call('HSET', key, 'number', reply.number, 's' .. member, request.seq)

-- strike takes the members for which gone holds off a list.
local function strike(field, list, gone)
  local kept = string.gsub(list, string.rep('.', 24), function(listed) return gone(listed) and '' end)
  if kept == '' then
    redis.call('HDEL', key, field)
  elseif kept ~= list then
    redis.call('HSET', key, field, kept)
  end
end

local first = 4 + request.removes
for i = 4, first - 1 do
  local field = 'c' .. ARGV[i]
  local list = redis.call('HGET', key, field)
  if list then strike(field, list, function(listed) return listed == member end) end
end

for i = first, #ARGV do
  local field = 'c' .. ARGV[i]
  if redis.call('HSETNX', key, field, member) == 0 then
    local list, found, others = redis.call('HGET', key, field), false, {}
    for at = 1, #list, 24 do
      found = found or string.sub(list, at, at + 23) == member
      if string.sub(list, at, at + 7) ~= shard then others[#others + 1] = tonumber(string.sub(list, at, at + 7), 16) end
    end
    if not found then redis.call('HSET', key, field, list .. member) end
    if #others > 0 then
      reply.others = reply.others or {}
      reply.others[tostring(i - first)] = others
    end
  end
end

if request.lease then
  redis.call('HSET', key, 'l' .. member, string.format('%.0f %.0f', reply.number, request.lease))
  reply.notices = head[5] and cjson.decode(head[5]) or nil
end
for i, watch in ipairs(request.watches or {}) do
  local left = redis.call('HMGET', key, 'l' .. watch.member, 'n' .. watch.member)
  local renewal, lease = string.match(left[1] or '0 0', '(%d+) (%d+)')
  reply.renewals = reply.renewals or {}
  reply.renewals[i] = { tonumber(renewal), tonumber(lease) }
  if watch.notice and watch.renewal == tonumber(renewal) then
    local notices = left[2] and cjson.decode(left[2]) or {}
    notices[string.format('%.0f', tonumber(shard, 16))] = reply.number
    redis.call('HSET', key, 'n' .. watch.member, cjson.encode(notices))
  end
end

if request.cursor then
  local removed = {}
  for _, each in ipairs(request.removed or {}) do removed[each] = true end
  local function part(listed, from) return tonumber(string.sub(listed, from, from + 7), 16) end
  local function gone(listed)
    local earlier = part(listed, 9) < part(member, 9) or part(listed, 9) == part(member, 9) and part(listed, 17) < part(member, 17)
    return removed[part(listed, 1)] or earlier and string.sub(listed, 1, 8) == shard
  end
  local page = redis.call('HSCAN', key, request.cursor, 'COUNT', 1000)
  for i = 1, #page[2], 2 do
    local field = page[2][i]
    if string.sub(field, 1, 1) == 'c' then
      strike(field, page[2][i + 1], gone)
    elseif #field == 25 and gone(string.sub(field, 2)) then
      redis.call('HDEL', key, field)
    end
  end
  reply.cursor = page[1] ~= '0' and page[1] or nil
end
return cjson.encode(reply)
