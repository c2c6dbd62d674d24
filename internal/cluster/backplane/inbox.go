package backplane

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"
)

// Entries that have been read are deleted once they reach either of these.
const (
	trimBytes   = 1 << 20
	trimEntries = 512
)

// An Entry of an inbox is one field and its value.
type Entry struct{ Header, Data string }

// An Inbox is the stream of all that is sent to one incarnation. It may lose,
// repeat and reorder entries. Any number of goroutines may append; one may read.
type Inbox struct {
	client *Client
	key    string

	// cursor is the id of the last entry that was read and is not yet deleted. Ids
	// can go back after a restart or a failover, so it is dropped after every
	// failure and whenever the inbox seems empty.
	cursor         string
	bytes, entries int
	idle           bool
}

// Inbox returns an incarnation's inbox.
func (c *Client) Inbox(owner Run) *Inbox { return &Inbox{client: c, key: c.inboxKey(owner)} }

func (c *Client) inboxKey(owner Run) string {
	if c.group {
		return c.key("local", owner)
	}
	return c.key("inbox", owner)
}

// A Delivery is an entry for an incarnation's inbox.
type Delivery struct {
	To Run
	Entry
}

// Deliver appends one or more entries in one round trip, in order within each
// inbox. After a failure, any of them may have been added.
func (c *Client) Deliver(ctx context.Context, deliveries []Delivery) error {
	return c.doAll(ctx, func(client valkey.Client) []valkey.Completed {
		commands := make([]valkey.Completed, len(deliveries))
		for i, d := range deliveries {
			commands[i] = client.B().Xadd().Key(c.inboxKey(d.To)).Id("*").FieldValue().FieldValue(d.Header, d.Data).Build()
		}
		return commands
	})
}

// doAll sends one or more commands in one round trip, and returns the first failure.
func (c *Client) doAll(ctx context.Context, build func(valkey.Client) []valkey.Completed) error {
	_, err := c.do(ctx, 0, func(ctx context.Context, client valkey.Client) (result valkey.ValkeyResult) {
		commands := build(client)
		c.commands.Add(uint64(len(commands) - 1))
		for _, result = range client.DoMulti(ctx, commands...) {
			if result.Error() != nil {
				break
			}
		}
		return result
	})
	return err
}

// Append adds an entry. After a failure the library may still be reading the
// slices, so they must never be changed again.
func (i *Inbox) Append(ctx context.Context, header, data []byte) error {
	_, err := i.client.do(ctx, 0, func(ctx context.Context, client valkey.Client) valkey.ValkeyResult {
		return client.Do(ctx, client.B().Xadd().Key(i.key).Id("*").FieldValue().
			FieldValue(valkey.BinaryString(header), valkey.BinaryString(data)).Build())
	})
	return err
}

// Delete removes the inbox with all that it holds, and the one that its owner had if it last ran
// in the format before.
func (i *Inbox) Delete(ctx context.Context) error {
	former := i.client.prefixIn(Format-1) + strings.TrimPrefix(i.key, i.client.prefix)
	return i.client.doAll(ctx, func(client valkey.Client) []valkey.Completed {
		return []valkey.Completed{client.B().Unlink().Key(i.key).Build(), client.B().Unlink().Key(former).Build()}
	})
}

// Read returns up to count of the next entries. If there is none, it waits for
// one for as long as block.
func (i *Inbox) Read(ctx context.Context, count int, block time.Duration) ([]Entry, error) {
	if i.cursor != "" && (i.idle || i.bytes >= trimBytes || i.entries >= trimEntries) {
		if err := i.trim(ctx); err != nil {
			return nil, err
		}
	}
	from := i.cursor
	if from == "" {
		from, i.bytes, i.entries = "0", 0, 0
	}
	reply, err := i.client.do(ctx, block, func(ctx context.Context, client valkey.Client) valkey.ValkeyResult {
		return client.Do(ctx, client.B().Xread().Count(int64(count)).Block(max(block.Milliseconds(), 1)).
			Streams().Key(i.key).Id(from).Build())
	})
	if err != nil {
		i.cursor = ""
		return nil, err
	}
	if i.idle = reply.IsNil(); i.idle {
		return nil, nil
	}
	streams, err := reply.AsXReadSlices()
	if err != nil {
		return nil, i.client.markGroupError(errReply)
	}
	entries := make([]Entry, len(streams[i.key]))
	for n, entry := range streams[i.key] {
		if len(entry.FieldValues) > 0 {
			entries[n] = Entry{Header: entry.FieldValues[0].Field, Data: entry.FieldValues[0].Value}
		}
		i.cursor, i.bytes, i.entries = entry.ID, i.bytes+len(entries[n].Data), i.entries+1
	}
	return entries, nil
}

func (i *Inbox) trim(ctx context.Context) error {
	milliseconds, sequence, _ := strings.Cut(i.cursor, "-")
	i.cursor = ""
	number, err := strconv.ParseUint(sequence, 10, 64)
	if err != nil {
		return i.client.markGroupError(errReply)
	}
	firstKept := milliseconds + "-" + strconv.FormatUint(number+1, 10)
	_, err = i.client.do(ctx, 0, func(ctx context.Context, client valkey.Client) valkey.ValkeyResult {
		return client.Do(ctx, client.B().Xtrim().Key(i.key).Minid().Threshold(firstKept).Build())
	})
	return err
}
