package backplane

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"
)

// A roster's hash has a field "r"+KEY for each row, and two of its own: "v", its
// version, and "g", the version with which its draft began.
const (
	rowPrefix = "r"
	ownFields = 2
	// draftLife clears away the draft of a node that died while writing it.
	draftLife = time.Minute
	scanRows  = 1000
	// steadyScans is how many scans a reader makes in the hope of an unchanging roster,
	// before it accepts one that was edited meanwhile.
	steadyScans = 3
)

// A Row is one change to a roster.
type Row struct {
	Key, Value string
	Deleted    bool
}

// An Edit takes a roster from one version to the next. A whole roster is written as a
// draft under another key, and then installed in one step.
type Edit struct {
	Owner Run
	Draft bool
	// From is 0 to begin a draft. To is never used twice by an owner.
	From, To uint64
	Rows     []Row
}

// ARGV: the old version, the new version, the time to live in ms or 0, the number of rows
// to set, their keys and values, and then the keys to delete.
var editScript = valkey.NewLuaScript(`#!lua
local version = redis.call('HGET', KEYS[1], 'v')
if version == ARGV[2] then return 1 end
if ARGV[1] == '' then
  redis.call('UNLINK', KEYS[1])
  redis.call('HSET', KEYS[1], 'g', ARGV[2])
elseif version ~= ARGV[1] then
  return 0
end
local last = 4 + 2 * ARGV[4]
if last < #ARGV then redis.call('HDEL', KEYS[1], unpack(ARGV, last + 1)) end
redis.call('HSET', KEYS[1], 'v', ARGV[2], unpack(ARGV, 5, last))
if ARGV[3] ~= '0' then redis.call('PEXPIRE', KEYS[1], ARGV[3]) end
return 1`)

// KEYS: the roster, the draft. An incarnation never replaces a later one's roster.
var installScript = valkey.NewLuaScript(`#!lua flags=allow-oom
local function incarnation(version) return tonumber(string.match(version, '^%d+')) or 0 end
local version = redis.call('HGET', KEYS[1], 'v')
if version == ARGV[1] then return 1 end
if version and incarnation(version) > incarnation(ARGV[1]) then return 0 end
if redis.call('HGET', KEYS[2], 'v') ~= ARGV[1] then return 0 end
redis.call('UNLINK', KEYS[1])
redis.call('RENAME', KEYS[2], KEYS[1])
redis.call('PERSIST', KEYS[1])
return 1`)

var outlineScript = valkey.NewLuaScript(`#!lua flags=no-writes
local own = redis.call('HMGET', KEYS[1], 'v', 'g')
return {own[1] or '', own[2] or '', tostring(redis.call('HLEN', KEYS[1]))}`)

func (c *Client) rosterKey(shard uint32) string { return fmt.Sprintf("%s{roster:%d}", c.prefix, shard) }

func (c *Client) draftKey(owner Run) string {
	return fmt.Sprintf("%s:%d", c.rosterKey(owner.Shard), owner.Incarnation)
}

func versionText(owner Run, version uint64) string {
	if version == 0 {
		return ""
	}
	return fmt.Sprintf("%d:%d", owner.Incarnation, version)
}

// EditRoster applies at most a few thousand rows. It reports false, and changes
// nothing, if Redis's copy has neither of the edit's versions.
func (c *Client) EditRoster(ctx context.Context, edit Edit) (bool, error) {
	key, life := c.rosterKey(edit.Owner.Shard), "0"
	if edit.Draft {
		key, life = c.draftKey(edit.Owner), strconv.FormatInt(draftLife.Milliseconds(), 10)
	}
	var set, deleted []string
	for _, row := range edit.Rows {
		if row.Deleted {
			deleted = append(deleted, rowPrefix+row.Key)
		} else {
			set = append(set, rowPrefix+row.Key, row.Value)
		}
	}
	args := []string{versionText(edit.Owner, edit.From), versionText(edit.Owner, edit.To), life, strconv.Itoa(len(set) / 2)}
	return succeeded(c.run(ctx, editScript, []string{key}, append(append(args, set...), deleted...)))
}

// InstallRoster replaces the owner's roster with its draft. It reports false if the draft
// does not have the given version.
func (c *Client) InstallRoster(ctx context.Context, owner Run, version uint64) (bool, error) {
	keys := []string{c.rosterKey(owner.Shard), c.draftKey(owner)}
	return succeeded(c.run(ctx, installScript, keys, []string{versionText(owner, version)}))
}

func succeeded(reply valkey.ValkeyMessage, err error) (bool, error) {
	if err != nil {
		return false, err
	}
	return reply.AsBool()
}

// HasRoster reports whether Redis has this version of the owner's roster.
func (c *Client) HasRoster(ctx context.Context, owner Run, version uint64) (bool, error) {
	o, err := c.outline(ctx, c.rosterKey(owner.Shard))
	return err == nil && o.version == versionText(owner, version), err
}

// DeleteRoster removes a shard's roster.
func (c *Client) DeleteRoster(ctx context.Context, shard uint32) error {
	return c.unlink(ctx, c.rosterKey(shard))
}

// ReadRoster never mixes a roster with the one that replaced it. Of one that is
// being edited all the time, each row is as it was at some moment of the call.
func (c *Client) ReadRoster(ctx context.Context, shard uint32) (rows map[string][]byte, found bool, err error) {
	key := c.rosterKey(shard)
	before, err := c.outline(ctx, key)
	for scans := 1; err == nil && before.version != ""; scans++ {
		var after outline
		if rows, err = c.scan(ctx, key); err == nil {
			after, err = c.outline(ctx, key)
		}
		// A scan misses rows if its key moves to another server meanwhile.
		whole := after == before && len(rows) == after.rows
		edited := after.generation == before.generation && after.version != before.version
		if err == nil && (whole || edited && scans >= steadyScans) {
			return rows, true, nil
		}
		if err == nil && scans > 2*steadyScans {
			err = fmt.Errorf("%w: the roster of shard %d keeps being replaced", ErrBusy, shard)
		}
		before = after
	}
	return nil, false, err
}

// An outline is a roster's version and number of rows. Its generation changes when a draft
// replaces the roster.
type outline struct {
	version, generation string
	rows                int
}

func (c *Client) outline(ctx context.Context, key string) (outline, error) {
	reply, err := c.run(ctx, outlineScript, []string{key}, nil)
	if err != nil {
		return outline{}, err
	}
	parts, err := reply.AsStrSlice()
	if err != nil || len(parts) != 3 {
		return outline{}, errReply
	}
	fields, err := strconv.Atoi(parts[2])
	return outline{version: parts[0], generation: parts[1], rows: fields - ownFields}, err
}

func (c *Client) scan(ctx context.Context, key string) (map[string][]byte, error) {
	rows := map[string][]byte{}
	for cursor := uint64(0); ctx.Err() == nil; {
		reply, err := c.do(ctx, 0, func(ctx context.Context, client valkey.Client) valkey.ValkeyResult {
			return client.Do(ctx, client.B().Hscan().Key(key).Cursor(cursor).Count(scanRows).Build())
		})
		if err != nil {
			return nil, err
		}
		page, err := reply.AsScanEntry()
		if err != nil {
			return nil, errReply
		}
		for i := 0; i+1 < len(page.Elements); i += 2 {
			if name, isRow := strings.CutPrefix(page.Elements[i], rowPrefix); isRow {
				rows[name] = []byte(page.Elements[i+1])
			}
		}
		if cursor = page.Cursor; cursor == 0 {
			return rows, nil
		}
	}
	return nil, ctx.Err()
}
