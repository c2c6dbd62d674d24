package backplane

import (
	"context"
	"fmt"

	"github.com/valkey-io/valkey-go"
)

func (c *Client) format1Members() string { return fmt.Sprintf("heirmq:{%s}:v1:members", c.name) }

// Format1Members returns the records in format 1's table of members, as JSON.
func (c *Client) Format1Members(ctx context.Context) (records []string, err error) {
	reply, err := c.do(ctx, 0, func(ctx context.Context, client valkey.Client) valkey.ValkeyResult {
		return client.Do(ctx, client.B().Hgetall().Key(c.format1Members()).Build())
	})
	if err != nil {
		return nil, err
	}
	fields, err := reply.AsStrMap()
	if err != nil {
		return nil, errReply
	}
	delete(fields, "pulse")
	for _, record := range fields {
		records = append(records, record)
	}
	return records, nil
}

// DeleteFormat1 deletes that table, and the rosters and inboxes of its members.
func (c *Client) DeleteFormat1(ctx context.Context, members []Run) error {
	var keys []string
	for _, m := range members {
		keys = append(keys, fmt.Sprintf("heirmq:%s:v1:{roster:%d}", c.name, m.Shard), fmt.Sprintf("heirmq:%s:v1:inbox:%d:%d", c.name, m.Shard, m.Incarnation))
	}
	for _, key := range append(keys, c.format1Members()) {
		if err := c.unlink(ctx, key); err != nil {
			return err
		}
	}
	return nil
}
