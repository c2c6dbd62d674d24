// Package bridge is the connector to another MQTT broker, whose client it is.
//
// A bridge keeps no messages and no packet ids of its own. Its session does, as if the other broker
// were a client: what goes out waits in that session's queue and window, and what comes in is
// published through it. A [link] passes the packets between the two, and renames their topics. So
// QoS 2 is exactly once through a kill for the same reasons as a client's is.
package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/broker/sequence"
	"github.com/heirmq/heirmq/internal/broker/sys"
	"github.com/heirmq/heirmq/internal/connector"
	"github.com/heirmq/heirmq/internal/connector/definition"
	"github.com/heirmq/heirmq/internal/edge/inprocess"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A target is the other broker, as one definition of a bridge knows it from one link to the next.
type target struct {
	bridges *Bridges
	terms
	// id is the client id of its session here.
	id      string
	log     *slog.Logger
	remote  definition.Remote
	out, in renaming

	// next is the index of the address to try first, and returns counts the times that it has left
	// another for the first address in vain.
	next, returns int
	// subscribedAt is the address that is known to have all its subscriptions, or empty.
	subscribedAt string
	// fruitless counts the links in a row that have ended early with nothing done, and refusals
	// those on which this broker has had no room for a message.
	fruitless, refusals int
	// hasty is set if the last link was closed over one message, so the other side is there.
	hasty bool
	// received has, by packet id, the digests of the incoming messages that await their PUBREL.
	received map[uint16]digest
	// down is set once the log has said so.
	down      bool
	suspicion suspicion
	echoes    echoes
}

// Target is the [connector.Kind] of bridges.
func (b *Bridges) Target(info *inprocess.EndpointInfo) (connector.Target, error) {
	t, err := b.targetOf(info)
	if err != nil {
		return nil, err
	}
	t.announce(false)
	return t, nil
}

func (b *Bridges) targetOf(info *inprocess.EndpointInfo) (t *target, err error) {
	t = &target{bridges: b, id: info.ID, received: make(map[uint16]digest)}
	if t.terms, err = termsOf(&info.Endpoint); err != nil {
		return nil, err
	}
	t.log = b.log.With("bridge", t.Definition.ID)
	t.out, t.in = renamingOf(slices.Concat(t.Definition.Topics, t.Former), outgoing), renamingOf(t.Definition.Topics, incoming)
	t.remote, err = definition.ParseRemote(t.Definition.URL)
	return t, err
}

// Connect tries each address once.
func (t *target) Connect(ctx context.Context, _ bool) (connector.Connection, error) {
	var failure error
	t.hasty = false
	for range t.remote.Addresses {
		address := t.remote.Addresses[t.next]
		l, err := t.open(ctx, address, t.hello())
		if err == nil {
			return l, nil
		}
		if err = fmt.Errorf("%s: %w", t.remote.At(address), err); failure != nil {
			err = fmt.Errorf("%w; %w", failure, err)
		}
		failure, t.next = err, (t.next+1)%len(t.remote.Addresses)
	}
	t.suspicion.doubt()
	t.noteDown(ctx, failure)
	return nil, failure
}

// checkAllowed holds a bridge that has come through the API to the allow-list that is in force.
func (t *target) checkAllowed(address string) (err error) {
	if !t.FromFile {
		_, _, err = t.bridges.settings().Allowed.Check(t.remote.At(address))
	}
	return err
}

// noteDown logs the start of an outage.
func (t *target) noteDown(ctx context.Context, cause error) {
	if ctx.Err() == nil && !t.down && !errors.Is(cause, connector.ErrReconnect) && !errors.Is(cause, inprocess.ErrPortClosed) {
		t.down = true
		t.log.Warn("a bridge is down, and its messages wait", "cause", cause.Error())
	}
}

// Backoff is drawn at random, so that the sites of a centre that returns do not all come at once.
func (t *target) Backoff(failures int) time.Duration {
	if failures = max(failures, t.fruitless); t.hasty {
		failures = 1
	}
	first, most := t.Definition.Backoff()
	wait := sequence.Backoff{First: first, Most: most}.After(failures)
	return wait - rand.N(wait/2)
}

// stateTopic is where Mosquitto's bridges say whether they are connected.
func (t *target) stateTopic() string {
	return cmp.Or(t.Definition.NotificationTopic, sys.Prefix+"broker/connection/"+sys.EscapeLevel(t.ClientID)+"/state")
}

func (t *target) notifiesRemote() bool {
	return cmp.Or(t.Definition.Notifications, definition.NotifyBoth) == definition.NotifyBoth
}

func stateOf(connected bool) []byte {
	if connected {
		return []byte("1")
	}
	return []byte("0")
}

// announce publishes the state on this broker.
func (t *target) announce(connected bool) {
	if t.Definition.Notifications != definition.NotifyOff {
		t.bridges.sessions.Announce(t.id, &message.Message{Topic: t.stateTopic(), Payload: stateOf(connected), QoS: 1, Retain: true, Publisher: t.id})
	}
}
