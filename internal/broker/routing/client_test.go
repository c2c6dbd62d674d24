package routing

import (
	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/tag"
)

// A client is a session that is only what a test says.
type client struct {
	id       string
	age      int
	tags     tag.Set
	denied   bool
	replaced bool
	load     int
}

func (c *client) ID() string                   { return c.id }
func (c *client) Tags() tag.Set                { return c.tags }
func (c *client) Elsewhere() bool              { return false }
func (c *client) OlderThan(other *client) bool { return c.age > other.age }
func (c *client) Replaced() bool               { return c.replaced }
func (c *client) HasConsumer() bool            { return false }
func (c *client) Load() int                    { return c.load }

func (c *client) MayRead(string) auth.Verdict {
	if c.denied {
		return auth.Deny
	}
	return auth.Allow
}
