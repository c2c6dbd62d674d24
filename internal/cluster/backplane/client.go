// Package backplane owns the cluster's connections to Redis, its keys and its scripts. No
// other package speaks to Redis. A call is tried once, within a time limit, and may have
// taken effect although it failed. Each can safely be repeated.
//
// For the cluster NAME, in format 3:
//
//	heirmq:{NAME}:format                        who was last present, in any format
//	heirmq:{NAME}:v2:nodes                      hash: each node's presence, and the tie-breaker
//	heirmq:NAME:v3:control:NODE                 stream: the control log's messages for that node
//	heirmq:NAME:v3:inbox:SHARD:INCARNATION      stream: frames for that shard
//	heirmq:NAME:v2:directory:PARTITION          hash: the shards of each client id, and routing leases
//	heirmq:NAME:v3:mirror:SHARD:INCARNATION     the last batch that it published
//	heirmq:NAME:v3:#echo                        channel: what is being published
//
// In a group's own Redis:
//
//	heirmq:NAME:v3:identity                     what tells it from any other
//	heirmq:NAME:v3:local:SHARD:INCARNATION      stream: frames for that shard
package backplane

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/valkey-io/valkey-go"
)

// Format is the version of the keys and of all that is stored in them. The streams have it in
// their keys, so not even a node that was frozen through an upgrade can read another format's.
const Format = 3

// tablesFormat is the format in which the table of nodes and the directory last changed. They keep
// their keys through an upgrade, so a new node still sees that there is a cluster, and founds none.
const tablesFormat = 2

// A Run is one incarnation of a shard.
type Run struct {
	Shard       uint32 `json:"shard"`
	Incarnation uint64 `json:"incarnation,string"`
}

// A Client reaches one cluster's keys. It connects when it is used, and again
// after a failure. Any number of goroutines may use it.
type Client struct {
	location location
	// name is the cluster's, without the characters that mean something in a key.
	name    string
	prefix  string
	timeout time.Duration
	// group is set for a group's own Redis.
	group    bool
	commands atomic.Uint64
	dials    atomic.Uint64

	// These two are set before the client is used, by UseChannels and LogTo.
	channels         []string
	log              *slog.Logger
	warnedOfEviction atomic.Bool

	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mutex   sync.Mutex
	attempt *attempt
}

// An attempt to connect is shared by all who need Redis meanwhile.
type attempt struct {
	done    chan struct{}
	session *session
	err     error
}

// Open checks the URL, and does not connect. Timeout bounds each command.
func Open(text, cluster string, timeout time.Duration) (*Client, error) {
	l, err := parseURL(text)
	if err != nil {
		return nil, err
	}
	if cluster == "" {
		return nil, errors.New("the cluster needs a name")
	}
	c := &Client{location: l, name: url.QueryEscape(cluster), timeout: timeout}
	c.prefix = c.prefixIn(Format)
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c, nil
}

func (c *Client) prefixIn(format int) string { return fmt.Sprintf("heirmq:%s:v%d:", c.name, format) }

// Close makes every call fail at once, those that wait for Redis too.
func (c *Client) Close() {
	c.mutex.Lock()
	c.cancel()
	c.mutex.Unlock()
	c.workers.Wait()
}

// Commands returns how many have been sent, not counting handshakes and pings.
func (c *Client) Commands() uint64 { return c.commands.Load() }

// Connect does at once what the first call would.
func (c *Client) Connect(ctx context.Context) error {
	_, err := c.session(ctx)
	return err
}

func (c *Client) session(ctx context.Context) (*session, error) {
	c.mutex.Lock()
	if err := c.ctx.Err(); err != nil {
		c.mutex.Unlock()
		return nil, err
	}
	if c.attempt == nil || c.attempt.over() {
		a := &attempt{done: make(chan struct{})}
		c.attempt = a
		c.workers.Go(func() { c.keep(a) })
	}
	a := c.attempt
	c.mutex.Unlock()
	select {
	case <-a.done:
		return a.session, a.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *Client) keep(a *attempt) {
	a.session, a.err = c.connect(c.ctx)
	close(a.done)
	if a.err == nil {
		<-a.session.ctx.Done()
		a.session.close(nil)
	}
}

func (a *attempt) over() bool {
	select {
	case <-a.done:
		return a.err != nil || a.session.ctx.Err() != nil
	default:
		return false
	}
}

// A command sends one request through the current session's client.
type command func(ctx context.Context, client valkey.Client) valkey.ValkeyResult

// do sends a command that Redis may hold for as long as block. A nil reply is no
// error. Once the command is on its way, only Close cuts the wait short.
func (c *Client) do(ctx context.Context, block time.Duration, send command) (valkey.ValkeyMessage, error) {
	s, err := c.session(ctx)
	if err != nil {
		return valkey.ValkeyMessage{}, c.markGroupError(err)
	}
	c.commands.Add(1)
	// A caller's deadline says nothing about Redis, so it must not end the session.
	limited, cancel := context.WithTimeout(context.Background(), c.timeout+block)
	defer cancel()
	reply, err := send(limited, s.client).ToMessage()
	if err == nil || valkey.IsValkeyNil(err) {
		return reply, nil
	}
	if s.ctx.Err() != nil {
		return reply, c.markGroupError(context.Cause(s.ctx))
	}
	_, answered := valkey.IsValkeyErr(err)
	demoted := answered && strings.Contains(err.Error(), "READONLY")
	err = c.location.explain(c.nameMissingRights(s, err), answered)
	// End the session, since another server may answer at this address next, and must be
	// inspected. A Redis Cluster is the exception: the library reroutes by itself, and the
	// other primaries still work.
	if (!answered || demoted) && c.location.mode != clustered {
		s.end(err)
	}
	return reply, c.markGroupError(err)
}

// run calls a script by its hash, and sends its source if Redis does not have it.
func (c *Client) run(ctx context.Context, script *valkey.Lua, keys, args []string) (valkey.ValkeyMessage, error) {
	return c.do(ctx, 0, func(ctx context.Context, client valkey.Client) valkey.ValkeyResult {
		return script.Exec(ctx, client, keys, args)
	})
}

func (c *Client) unlink(ctx context.Context, key string) error {
	_, err := c.do(ctx, 0, func(ctx context.Context, client valkey.Client) valkey.ValkeyResult {
		return client.Do(ctx, client.B().Unlink().Key(key).Build())
	})
	return err
}

func (c *Client) key(kind string, run Run) string {
	return fmt.Sprintf("%s%s:%d:%d", c.prefix, kind, run.Shard, run.Incarnation)
}

var errReply = fmt.Errorf("%w: its reply has an unknown form", ErrBusy)
