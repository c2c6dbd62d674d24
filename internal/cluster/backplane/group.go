package backplane

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/valkey-io/valkey-go"
)

// ErrGroup is matched by every failure of a group's Redis, besides its kind.
var ErrGroup = errors.New("the group's Redis")

// abandonedAfter is the time to live of the keys in a group's Redis. If all the group's
// nodes are lost, no other node can reach that Redis to delete them.
const abandonedAfter = time.Hour

var identifyScript = valkey.NewLuaScript(`
redis.call('SET', KEYS[1], ARGV[1], 'NX')
redis.call('PEXPIRE', KEYS[1], ARGV[2])
return redis.call('GET', KEYS[1])`)

// OpenGroup is Open for a group's own Redis. Its inboxes have keys of their own,
// since it may be the cluster's Redis under another name.
func OpenGroup(text, cluster string, timeout time.Duration) (*Client, error) {
	c, err := Open(text, cluster, timeout)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrGroup, err)
	}
	c.group = true
	return c, nil
}

// Identify returns a random id that is the same for all who reach this Redis, until it
// loses its data. A URL cannot identify a server: one server can have two, and "localhost"
// is a different server on each machine. A lost id is not restored, because the URL may by
// then lead to another server.
func (c *Client) Identify(ctx context.Context) (string, error) {
	reply, err := c.run(ctx, identifyScript, []string{c.prefix + "identity"},
		[]string{rand.Text(), strconv.FormatInt(abandonedAfter.Milliseconds(), 10)})
	if err != nil {
		return "", err
	}
	identity, err := reply.ToString()
	if err != nil {
		return "", c.markGroupError(errReply)
	}
	return identity, nil
}

// Keep renews the inbox's time to live.
func (i *Inbox) Keep(ctx context.Context) error {
	_, err := i.client.do(ctx, 0, func(ctx context.Context, client valkey.Client) valkey.ValkeyResult {
		return client.Do(ctx, client.B().Pexpire().Key(i.key).Milliseconds(abandonedAfter.Milliseconds()).Build())
	})
	return err
}

// markGroupError wraps an error of a group's Redis in ErrGroup.
func (c *Client) markGroupError(err error) error {
	if err == nil || !c.group {
		return err
	}
	return fmt.Errorf("%w: %w", ErrGroup, err)
}
