package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/heirmq/heirmq/internal/broker/limits"
	"github.com/heirmq/heirmq/internal/broker/sequence"
	"github.com/heirmq/heirmq/internal/connector"
	"github.com/heirmq/heirmq/internal/connector/bridge/socket"
	"github.com/heirmq/heirmq/internal/edge/inprocess"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

const (
	tickTime = 250 * time.Millisecond
	// steadyTime is how long a link must last, if it carries nothing, for its end to be a new failure.
	steadyTime = 5 * time.Second
)

// firstAddressGap is the time between two looks at the first address, for a bridge that prefers it.
var firstAddressGap = sequence.Backoff{First: 5 * time.Second, Most: 5 * time.Minute}

// A link is one connection to the other broker, joined to the bridge's session here. One goroutine
// runs it, and waits only in Send. Its parts are in the files of their names.
type link struct {
	*target
	socket  *socket.Socket
	dialer  *socket.Dialer
	address string
	hello   packet.Connect
	answer  packet.Connack
	// limits are this broker's.
	limits limits.Limits

	port  *inprocess.Port
	since time.Time
	// carried is set once a message has crossed.
	carried bool

	requests requests
	pings    pings
	outbound outbound
	inbound  inbound
}

// Window is what it starts with; see fitWindow.
func (l *link) Window() int { return firstWindow }

// Close has the other side publish the will, which says that the bridge is down.
func (l *link) Close() {
	if l.hello.Version == packet.V5 {
		l.socket.Out = packet.Disconnect{Reason: packet.DisconnectWithWill}.Append(l.socket.Out, packet.V5)
	}
	l.socket.Close()
}

// Send carries messages both ways until the link fails.
func (l *link) Send(ctx context.Context, run *connector.Run) error {
	l.port, l.since = run.Port, time.Now()
	l.beginOutbound(run.Pipeline())
	l.beginRequests()
	watching, stop := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	firstIsBack := make(chan struct{})
	if gap := firstAddressGap.After(l.returns + 1); l.Definition.PreferFirst && l.next != 0 {
		watcher.Go(func() { l.awaitFirstAddress(watching, gap, firstIsBack) })
	}
	err := l.carry(ctx, firstIsBack)
	stop()
	watcher.Wait()
	return l.end(ctx, err)
}

func (l *link) carry(ctx context.Context, firstIsBack <-chan struct{}) error {
	ticker := time.NewTicker(tickTime)
	defer ticker.Stop()
	for {
		if err := l.work(ctx); err != nil {
			return err
		}
		l.socket.Flush()
		input := l.socket.Input()
		if l.inbound.paused {
			input = nil
		}
		select {
		case in := <-input:
			if in.Err != nil {
				return in.Err
			}
			l.inbound.unread, l.inbound.cut = in.Frames, in.Cut
		case <-l.port.Unpaused():
			l.inbound.paused = false
			l.socket.NoteLife()
		case <-l.port.Ready():
		case <-l.socket.Room():
		case <-l.outbound.pipeline.Rested():
		case now := <-ticker.C:
			if err := l.tick(now); err != nil {
				return err
			}
		case <-firstIsBack:
			l.next, l.returns = 0, l.returns+1
			return connector.ErrReconnect
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// work does all that can be done without waiting.
func (l *link) work(ctx context.Context) error {
	if err := l.read(); err != nil {
		return err
	}
	if l.requests.established {
		l.sendState(nil)
	}
	for more := true; more; {
		var err error
		if more, err = l.poll(); err != nil {
			return err
		}
		l.send()
	}
	if !l.requests.established {
		return nil
	}
	return l.outbound.pipeline.Settle(ctx)
}

// poll takes one packet from the session, and reports whether there may be more.
func (l *link) poll() (more bool, err error) {
	if l.socket.Full() {
		return false, nil
	}
	d, answer, err := l.port.Poll()
	switch {
	case d != nil:
		l.take(d)
	case answer.Type == packet.TypePubrel:
		l.release(answer.PacketID)
	case answer.Type != 0:
		l.answerIncoming(answer)
	}
	return d != nil || answer.Type != 0, err
}

// handle takes one packet from the other side.
func (l *link) handle(frame packet.Frame) error {
	switch frame.Type {
	case packet.TypePublish:
		return l.onPublish(frame)
	case packet.TypePuback, packet.TypePubrec, packet.TypePubrel, packet.TypePubcomp:
		return l.onAck(frame)
	case packet.TypeSuback, packet.TypeUnsuback:
		return l.onFilterAck(frame)
	case packet.TypePingresp:
		return l.onPong()
	case packet.TypeDisconnect:
		goodbye, _ := packet.DecodeDisconnect(frame, l.hello.Version) // a code that does not belong in it is still worth telling
		return disconnected{told("the other side closed the connection", goodbye.Reason, goodbye.ReasonString), goodbye.Reason}
	}
	return fmt.Errorf("the other side has sent a %s, which a broker cannot send here", frame.Type)
}

// disconnected is the failure of a link whose other side has said why it closes it.
type disconnected struct {
	error
	reason packet.Reason
}

func (l *link) tick(now time.Time) error {
	if err := cmp.Or(l.checkAlive(now), l.checkAllowed(l.address)); err != nil {
		return err
	}
	if at := l.inbound.reconnectAt; !at.IsZero() && now.After(at) {
		return connector.ErrReconnect
	}
	l.repeatRequests(now)
	l.fitWindow()
	return nil
}

func (l *link) awaitFirstAddress(ctx context.Context, gap time.Duration, back chan<- struct{}) {
	for {
		select {
		case <-time.After(gap):
		case <-ctx.Done():
			return
		}
		brief, cancel := context.WithTimeout(ctx, connectTimeout)
		reached := l.dialer.Reaches(brief, l.remote.Addresses[0])
		if cancel(); reached {
			close(back)
			return
		}
	}
}

// describe tells operators of the link, and of what does not work on it.
func (l *link) describe() {
	l.port.Describe(inprocess.Connection{
		URL: l.remote.At(l.address), Protocol: l.hello.Version.String(), Since: l.since, Problem: cmp.Or(l.inbound.problem, l.requests.problem),
	})
}

// end puts the link's failure in words for operators, and learns from it.
func (l *link) end(ctx context.Context, cause error) error {
	if l.endOutbound(cause); l.outbound.refusal != nil && errors.Is(cause, socket.ErrClosed) { // as Mosquitto does
		l.hasty, cause = true, fmt.Errorf("%w, and then %w", l.outbound.refusal, cause)
	}
	if l.fruitless++; l.carried || time.Since(l.since) > steadyTime {
		l.fruitless = 0
	}
	if l.requests.established {
		l.announce(false)
	} else if errors.Is(cause, socket.ErrClosed) && l.notifiesRemote() {
		cause = fmt.Errorf(`%w straight after the CONNACK; if that goes on, the other side may forbid a filter, or the state topic (notifications = "local" keeps that here)`, cause)
	}
	if !l.requests.established && !errors.Is(cause, connector.ErrReconnect) {
		l.next = (l.next + 1) % len(l.remote.Addresses)
	}
	cause = fmt.Errorf("%s: %w", l.remote.At(l.address), cause)
	l.noteDown(ctx, cause)
	return cause
}
