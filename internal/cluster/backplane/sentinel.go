package backplane

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/valkey-io/valkey-go"
)

// primaryInterval is how often a sentinel is asked who the primary is. It limits how long
// a node stays with a replaced primary, which may go on taking writes.
const primaryInterval = 200 * time.Millisecond

// sentinels asks the URL's sentinels for the primary's address, one sentinel at a time. One
// goroutine uses it at a time.
//
// The library can do this itself, but then sends ROLE to the primary, which a user with
// -@dangerous may not.
type sentinels struct {
	session *session
	current int
	// client is nil until the current sentinel has been tried.
	client valkey.Client
}

// openPrimary connects to the primary that the first sentinel with a good answer names. The
// session ends when the sentinels name another.
func (c *Client) openPrimary(s *session) error {
	asked := &sentinels{session: s}
	var failure error
	for range c.location.addresses {
		primary, err := asked.primary()
		if err == nil {
			err = c.open(s, primary)
		}
		if err == nil {
			s.workers.Go(func() { asked.follow(primary) })
			return nil
		}
		// A wrong setting says more than a sentinel that is away.
		if !errors.Is(failure, ErrUnfit) {
			failure = c.location.explainConnecting(err, isAnswer(err))
		}
		asked.next()
	}
	return failure
}

// primary asks the current sentinel. After a failure the caller must call next.
func (a *sentinels) primary() (address string, err error) {
	s, l := a.session, a.session.location
	if a.client == nil {
		options := s.options(l.addresses[a.current])
		options.Username, options.Password, options.SelectDB = l.sentinelUsername, l.sentinelPassword, 0
		if a.client, err = valkey.NewClient(options); err != nil {
			return "", err
		}
	}
	ctx, cancel := context.WithTimeout(s.ctx, s.timeout)
	defer cancel()
	parts, err := a.client.Do(ctx, a.client.B().SentinelGetMasterAddrByName().Master(l.primary).Build()).AsStrSlice()
	switch {
	case valkey.IsValkeyNil(err):
		return "", fmt.Errorf("%w: No such master as %q is known to the sentinel %s", ErrUnfit, l.primary, l.addresses[a.current])
	case err != nil:
		return "", err
	case len(parts) != 2:
		return "", errReply
	}
	return net.JoinHostPort(parts[0], parts[1]), nil
}

// next leaves the current sentinel for the one after it.
func (a *sentinels) next() {
	if a.client != nil {
		a.client.Close()
	}
	a.client, a.current = nil, (a.current+1)%len(a.session.location.addresses)
}

// follow ends the session once a sentinel names another primary. The session outlasts
// sentinels that are away, since the primary works without them.
func (a *sentinels) follow(primary string) {
	defer a.next()
	for {
		select {
		case <-a.session.ctx.Done():
			return
		case <-time.After(primaryInterval):
		}
		if named, err := a.primary(); err != nil {
			a.next()
		} else if named != primary {
			a.session.end(fmt.Errorf("%w: the sentinels have replaced the primary %s with %s", ErrAway, primary, named))
		}
	}
}
