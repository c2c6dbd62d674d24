-- Changes the table of members. KEYS: the table, and the note of its format.
-- ARGV[1] is a Request and the result is a Reply, both as JSON; see members.go.
-- Incarnations are strings, because cjson keeps only 14 digits of a number.
local request = cjson.decode(ARGV[1])
local own = request.self
local time = redis.call('TIME')
local micros = time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)
local ranks = { joining = 1, up = 2, down = 3, removed = 4 }

local members, dirty, pulse = {}, {}, nil
local reply = { outcome = 'done', now = now }

local function digits(number) return string.format('%.0f', number) end
local function live(member) return ranks[member.state] <= ranks.up end
local function epoch(member) return member.epoch or 0 end
local function version(member) return member.version or 0 end

local function newer(a, b)
  if epoch(a) ~= epoch(b) then return epoch(a) > epoch(b) end
  return tonumber(a.incarnation) > tonumber(b.incarnation)
end

local function load()
  local fields = redis.call('HGETALL', KEYS[1])
  for i = 1, #fields, 2 do
    local value = cjson.decode(fields[i + 1])
    if fields[i] == 'pulse' then pulse = value else members[value.shard] = value end
  end
end

local function put(member)
  members[member.shard], dirty[member.shard], reply.changed = member, true, true
end

local function declare(member, state)
  member.state, member.ends = state, now
  put(member)
end

local function extend(member)
  member.ends, dirty[member.shard] = math.max(member.ends, now + member.lease), true
end

local function takeList(member, from)
  member.backups, member.version, member.unsure = from.backups, from.version, from.unsure
end

local function better(list, than)
  return version(list) > version(than) or version(list) == version(than) and than.unsure and not list.unsure
end

-- Keeps the newer of two records of a shard. Record.Merge is the same rule.
local function merge(other)
  local held = members[other.shard]
  if not held or newer(other, held) then
    if held and held.state == 'removed' then other.state = 'removed' end
    -- Restoring a takeover that Redis had lost must also end any incarnation of the
    -- old epoch that has joined since, so it takes a higher number.
    if held and tonumber(other.incarnation) <= tonumber(held.incarnation) then
      other.incarnation = digits(tonumber(held.incarnation) + 1)
    end
  elseif other.state == 'removed' and held.state ~= 'removed' then
    held.retired = other.retired
    return declare(held, 'removed')
  elseif newer(held, other) then
    return
  else
    if better(other, held) then
      takeList(held, other)
      put(held)
    end
    if ranks[other.state] <= ranks[held.state] then return end
    takeList(other, held)
  end
  put(other)
  if live(other) then extend(other) end
end

-- Merges a record from a node's disk. That may be old, so it does not overrule a running
-- member.
local function recall(other)
  local held = members[other.shard]
  if held and live(held) and not newer(other, held) then
    if held.unsure and not newer(held, other) and version(other) > version(held) then
      held.backups, held.version = other.backups, other.version
      put(held)
    end
    return
  end
  if other.volatile then other.ends = now end
  other.unsure = other.backups ~= nil or held and held.unsure
  merge(other)
end

-- Returns Redis's replication id, which changes with a restart or a failover.
local function history()
  local info = redis.pcall('INFO', 'replication')
  return type(info) == 'string' and string.match(info, 'master_replid:(%x+)') or ''
end

-- Marks every list of in-sync replicas as unsure. After a restart or a failover, the table
-- may be from an old snapshot. A running node would correct it, but a starting node cannot
-- tell. So the lists stay unsure until a running node confirms them.
local function doubt()
  for _, member in pairs(members) do
    if live(member) and not member.volatile or member.backups then
      member.unsure = true
      put(member)
    end
  end
end

-- Restarts every lease after an outage of Redis. If no node at all has renewed for a
-- while, the fault was not theirs, and after a failover the new Redis primary may have
-- missed renewals. The table's field 'pulse' records when the script last ran.
local function forgive(current)
  if not pulse or now - pulse.at > own.lease / 2 or pulse.history ~= current then
    for _, member in pairs(members) do
      if live(member) then extend(member) end
    end
  end
  pulse = { at = now, history = current, created = pulse and pulse.created or digits(micros) }
  reply.created = pulse.created
end

local function expire()
  for _, member in pairs(members) do
    if live(member) and now > member.ends then declare(member, 'down') end
  end
end

-- Removes the members that cannot return, and forgets removed ones when they are old or
-- too many.
local function tidy()
  local taken, removed = {}, {}
  for _, member in pairs(members) do
    if live(member) and epoch(member) == 0 then taken[member.name] = true end
  end
  for shard, member in pairs(members) do
    if member.state == 'down' and (member.volatile or taken[member.name] and epoch(member) == 0) then
      declare(member, 'removed')
    end
    if member.retired and taken[member.name] then member.retired, dirty[shard] = nil, true end
    if member.state == 'removed' and member.backups then member.backups, member.unsure, dirty[shard] = nil, nil, true end
    if member.state == 'removed' and member.notice and not member.retired then member.notice, dirty[shard] = nil, true end
    if member.state == 'removed' and member.volatile and now - member.ends > request.forget then
      members[shard], dirty[shard] = nil, true
    elseif member.state == 'removed' then
      removed[#removed + 1] = member
    end
  end
  if #removed > request.maxRemoved then
    table.sort(removed, function(a, b) return a.ends < b.ends end)
    for i = 1, #removed - request.maxRemoved do
      members[removed[i].shard], dirty[removed[i].shard] = nil, true
    end
  end
end

local function save()
  for shard in pairs(dirty) do
    if members[shard] then
      redis.call('HSET', KEYS[1], digits(shard), cjson.encode(members[shard]))
    else
      redis.call('HDEL', KEYS[1], digits(shard))
    end
  end
  redis.call('HSET', KEYS[1], 'pulse', cjson.encode(pulse))
end

local function renew(member)
  member.renewed, member.notice = now, own.notice
  extend(member)
  -- Every format must keep this note as it is.
  local note = { format = request.format, name = member.name, renewed = now, lease = member.lease }
  redis.call('SET', KEYS[2], cjson.encode(note), 'PX', digits(member.lease))
end

-- Returns a 'since' that is later than every other member's, even within one millisecond
-- or after the clock has been set back.
local function nextSeniority()
  local since = now
  for _, member in pairs(members) do since = math.max(since, member.since + 1) end
  return since
end

local function heard(member) return live(member) and now <= member.renewed + member.lease end

local function holds(member, backup) return live(member) and string.find(member.notice or '', backup.copy, 1, true) end

-- Whether a running node hosts one of the member's in-sync replicas.
local function backedUp(member)
  for _, backup in ipairs(member.backups or {}) do
    for _, holder in pairs(members) do
      if holds(holder, backup) then return true end
    end
  end
end

-- Whether the host of an in-sync replica has kept running since the member last replicated
-- to it. The replica may then be ahead of the member's own folder, which can have been
-- restored from an archive or have lost power.
local function outlived(member)
  for _, backup in ipairs(member.backups or {}) do
    local holder = members[backup.shard]
    if holder and holder.incarnation == backup.incarnation and holds(holder, backup) then return not member.unsure end
  end
end

local function admit(held)
  local last = math.max(tonumber(own.incarnation), held and tonumber(held.incarnation) or 0)
  reply.replaced = held
  own.incarnation = digits(math.max(last + 1, micros))
  put(own)
  renew(own)
end

-- Admits a takeover by a listed replica. A list that is unsure may name replicas that have
-- fallen behind, so then only the replica that was already promoted, which is first in the
-- list, may take over again.
local function takeOver(held)
  if not held or held.state ~= 'down' or epoch(held) ~= own.epoch - 1 then return 'outbid' end
  local listed = false
  for place, backup in ipairs(held.backups or {}) do
    if backup.copy == own.backups[1].copy then
      listed = not held.unsure or place == 1 and epoch(held) > 0
    else
      own.backups[#own.backups + 1] = backup
    end
  end
  if not listed then return 'outbid' end
  own.version, own.unsure, own.basis = version(held) + 1, held.unsure, held.basis or version(held)
  admit(held)
end

local function join()
  local held = members[own.shard]
  -- The reply to an earlier try was lost.
  if held and live(held) and held.token == own.token then return renew(held) end
  if epoch(own) > 0 then return takeOver(held) end
  if held then
    reply.holder = held
    if epoch(held) > 0 then return 'inherited' end
    if held.state == 'removed' then return 'removed' end
    -- A restart waits only for the last incarnation's own lease, and not for an
    -- extension after an outage of Redis, since the folder's last run is over.
    if heard(held) then return 'held' end
    if outlived(held) then return 'awaited' end
    takeList(own, held)
  end
  local others, namesake = 0, nil
  for shard, member in pairs(members) do
    if shard ~= own.shard and member.name == own.name and epoch(member) == 0 then
      if live(member) then
        reply.holder = member
        return 'held'
      end
      if member.state == 'down' and not member.volatile then namesake = member end
    elseif shard ~= own.shard and member.state ~= 'removed' then
      others = others + 1
    end
  end
  if namesake then
    reply.holder = namesake
    return backedUp(namesake) and not namesake.unsure and 'awaited' or 'reserved'
  end
  if others >= request.maxMembers then return 'crowded' end
  admit(held)
end

-- Refuses to remove a member while a running node hosts a replica of it, however old. The
-- request instead clears 'unsure', which lets that replica take over.
local function removeOne(member)
  if live(member) then return epoch(member) > 0 and 'awaited' or 'live' end
  if member.state == 'down' and backedUp(member) then
    if member.unsure then
      member.unsure = nil
      put(member)
    end
    return 'awaited'
  end
  if member.state == 'removed' and not member.retired then return 'removed' end
  member.retired = nil
  declare(member, 'removed')
  return 'done'
end

-- Several shards may have had the name. Reports the most informative of their outcomes.
local function remove()
  local found = {}
  for _, member in pairs(members) do
    if member.name == request.name then found[removeOne(member)] = true end
  end
  for _, outcome in ipairs({ 'done', 'live', 'awaited', 'removed' }) do
    if found[outcome] then return outcome end
  end
  return 'unknown'
end

local function change()
  local held = members[own.shard]
  if request.action ~= 'join' then
    -- A caller that has been declared down may change nothing.
    if held and (held.state == 'removed' or newer(held, own) or not newer(own, held) and not live(held)) then
      return 'expelled'
    end
    -- Redis has lost the caller's record. Have it ask again with all the records that
    -- it knows, so that nobody sees a table with only the caller in it.
    if (not held or newer(own, held)) and not request.restore then return 'lost' end
  end
  local current = history()
  if request.action == 'join' and pulse and pulse.history ~= current then doubt() end
  for _, member in ipairs(request.restore or {}) do merge(member) end
  for _, member in ipairs(request.known or {}) do recall(member) end
  forgive(current)
  if request.action == 'renew' then
    if own.state == 'up' and own.since == 0 then own.since = nextSeniority() end
    merge(own)
    if live(members[own.shard]) then renew(members[own.shard]) end
  end
  expire()
  local outcome
  if request.action == 'join' then outcome = join() end
  if request.action == 'remove' then outcome = remove() end
  tidy()
  save()
  return outcome
end

local note = redis.call('GET', KEYS[2])
note = note and cjson.decode(note)
if note and note.format ~= request.format then
  reply.outcome, reply.holder = 'foreign', note
  return cjson.encode(reply)
end
load()
if request.action ~= 'look' then reply.outcome = change() or 'done' end
for _, member in pairs(members) do
  reply.members = reply.members or {}
  reply.members[#reply.members + 1] = member
end
return cjson.encode(reply)
