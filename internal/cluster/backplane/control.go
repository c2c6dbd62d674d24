package backplane

import (
	"context"
	"errors"
	"fmt"

	"github.com/valkey-io/valkey-go"
)

// maxControlEntries bounds a control inbox, which a node that is down does not read.
const maxControlEntries = "2048"

// A Letter is a message of the control log for one node.
type Letter struct {
	To   uint64
	Data string
}

// Only the log can declare a node down, and so free its inbox. So the log must work in a full Redis.
var postScript = valkey.NewLuaScript(`#!lua flags=allow-oom
return redis.call('XADD', KEYS[1], 'MAXLEN', '~', ARGV[1], '*', 'm', ARGV[2])`)

func (c *Client) controlKey(node uint64) string { return fmt.Sprintf("%scontrol:%d", c.prefix, node) }

// ControlInbox returns a node's inbox for the control log.
func (c *Client) ControlInbox(node uint64) *Inbox { return &Inbox{client: c, key: c.controlKey(node)} }

// Post appends letters in one round trip. If Redis is full it appends them all the same, and returns ErrFull.
func (c *Client) Post(ctx context.Context, letters []Letter) error {
	commands := func(client valkey.Client) (commands []valkey.Completed) {
		for _, l := range letters {
			commands = append(commands, client.B().Xadd().Key(c.controlKey(l.To)).Maxlen().Almost().Threshold(maxControlEntries).
				Id("*").FieldValue().FieldValue("m", l.Data).Build())
		}
		return commands
	}
	err := c.doAll(ctx, commands)
	if errors.Is(err, ErrFull) {
		for _, l := range letters {
			if _, err := c.run(ctx, postScript, []string{c.controlKey(l.To)}, []string{maxControlEntries, l.Data}); err != nil {
				return err
			}
		}
	}
	return err
}
