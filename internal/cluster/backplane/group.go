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

// abandonedAfter is when the keys of a group go by themselves. If all its nodes
// are lost, nobody else can reach its Redis to delete them.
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

// Identify returns a random word that is the same for all who reach this Redis,
// until it loses its data. A URL would not do: one server can have two, and
// "localhost" is another server on each machine. Nor is a lost word put back, for
// the URL may now lead to another server.
func (c *Client) Identify(ctx context.Context) (string, error) {
	reply, err := c.run(ctx, identifyScript, []string{c.prefix + "identity"},
		[]string{rand.Text(), strconv.FormatInt(abandonedAfter.Milliseconds(), 10)})
	if err != nil {
		return "", err
	}
	identity, err := reply.ToString()
	if err != nil {
		return "", c.blame(errReply)
	}
	return identity, nil
}

// Keep has the inbox deleted a long time after the last call.
func (i *Inbox) Keep(ctx context.Context) error {
	_, err := i.client.do(ctx, 0, func(ctx context.Context, client valkey.Client) valkey.ValkeyResult {
		return client.Do(ctx, client.B().Pexpire().Key(i.key).Milliseconds(abandonedAfter.Milliseconds()).Build())
	})
	return err
}

func (c *Client) blame(err error) error {
	if err == nil || !c.group {
		return err
	}
	return fmt.Errorf("%w: %w", ErrGroup, err)
}
