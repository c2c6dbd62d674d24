-- Visits the table of nodes. KEYS: the table, and the note of its format. ARGV: a Visit as
-- JSON, the format, and a new token. The result is a Table as JSON; see presence.go.
-- A node's field is 'n' and its id, and holds the time of writing, a space and its presence.
local visit, format = cjson.decode(ARGV[1]), tonumber(ARGV[2])
local time = redis.call('TIME')
local micros = string.format('%d%06d', time[1], time[2])

local note = redis.call('GET', KEYS[2])
note = note and cjson.decode(note)
if note and note.format ~= format then return cjson.encode({ foreign = note }) end

local renewed = false
if visit.presence ~= '' then
  renewed = redis.call('HSET', KEYS[1], 'n' .. visit.node, micros .. ' ' .. visit.presence) == 0
  note = { format = format, name = visit.name, renewed = math.floor(micros / 1000), lease = visit.lease }
  redis.call('SET', KEYS[2], cjson.encode(note), 'PX', visit.lease)
end
for _, node in ipairs(visit.forget or {}) do redis.call('HDEL', KEYS[1], 'n' .. node) end

local function info(section, name)
  local text = redis.pcall('INFO', section)
  return type(text) == 'string' and string.match(text, name .. ':(%x+)')
end

local run, history = info('server', 'run_id'), info('replication', 'master_replid')
local process = run and history and run .. '/' .. history .. '/'
if renewed and visit.known and string.match(visit.known, '^.*/') == (process or nil) then
  return cjson.encode({ micros = micros, server = visit.known, brief = true })
end

local reply, fields = { micros = micros }, redis.call('HGETALL', KEYS[1])
local own = {}
for i = 1, #fields, 2 do
  local written, presence = string.match(fields[i + 1], '^(%d+) (.*)$')
  if string.sub(fields[i], 1, 1) == 'n' and presence then
    reply.nodes = reply.nodes or {}
    reply.nodes[#reply.nodes + 1] = { written = written, presence = presence }
  else
    own[fields[i]] = fields[i + 1]
  end
end

if not own.token and visit.presence ~= '' then
  own.token = ARGV[3]
  redis.call('HSET', KEYS[1], 'token', own.token)
end
if process and own.token then reply.server = process .. own.token end
if visit.server == reply.server and tonumber(visit.round) > tonumber(own.round or 0) then
  own.round, own.winner = visit.round, visit.node
  redis.call('HSET', KEYS[1], 'round', own.round, 'winner', own.winner)
end
reply.round, reply.winner = own.round, own.winner
return cjson.encode(reply)
