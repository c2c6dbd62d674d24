package broker

import (
	"errors"
	"io"
	"log/slog"
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/heirmq/heirmq/internal/access/admission"
	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/outbox"
	"github.com/heirmq/heirmq/internal/broker/refuse"
	"github.com/heirmq/heirmq/internal/broker/trace"
	"github.com/heirmq/heirmq/internal/mqtt/alias"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// A Link is what the broker needs of a transport's connection. No method blocks.
type Link interface {
	// Send writes as much as it can now, and keeps none of the slices. After a
	// short write, the link calls [Conn.Writable] when there is room, or
	// [Conn.Closed]. What it did not take is offered again unchanged, though perhaps
	// less of it at a time. Calls come from any goroutine, but one at a time.
	Send(vector [][]byte) (sent int)
	// Resume ends a pause: the link calls [Conn.Receive] again with the bytes
	// that were not used. It may come at any time, even before the pause begins.
	Resume()
	// Close ends the connection once what Send accepted has left, and then rest,
	// which is the link's to keep; or after a short time, if the peer does not
	// read. It is called once, and no Send follows.
	Close(rest [][]byte)
}

// Peer is what a transport knows about the other end.
type Peer struct {
	// Address is zero on a Unix socket.
	Address netip.AddrPort
	auth.Channel
	// Embedded says that the peer is the program in which the broker runs,
	// which needs no login and has every right.
	Embedded bool
}

type phase byte

const (
	arriving phase = iota
	online
	closed
)

const (
	// maxConnectBytes bounds what a peer can send before it has logged in. It
	// is more than every field of a CONNECT at its longest.
	maxConnectBytes = 1 << 20
	// Only maxBulkyArrivals connections at once may have sent more than
	// usualConnectBytes without having been accepted.
	usualConnectBytes = 16 << 10
	maxBulkyArrivals  = 256
	// maxExcessBytes is how far replies may overfill an outbox before the
	// broker stops reading from a client that does not read.
	maxExcessBytes = 64 << 10
)

// A Conn is one network connection. Its transport calls Receive and Closed
// from one goroutine at a time.
type Conn struct {
	link Link
	peer Peer
	out  outbox.Writer

	// Changed only under the exclusive state lock.
	client         *Session
	login          *login      // until it is accepted
	proof          *auth.Proof // of its login; nil if it gave no name and no password
	trace          *trace.Trace
	ticket         *admission.Ticket
	deadline       message.Time // for CONNECT to arrive, and then for the login to expire
	activeAt       message.Time // when a census last found it keeping no output waiting
	maxPacketSize  uint32       // that the client accepts
	keepAlive      uint16       // seconds
	maxInFlight    uint16
	receiveMaximum uint16 // as advertised; 0 before MQTT 5
	windowMiB      uint8
	version        packet.Version
	phase          phase
	bulky          bool // counted among the broker's bulkyArrivals; set by Receive
	bridge, clean  bool
	inProcess      bool
	numbered       bool // it is in-process and no bridge, so even a delivery at QoS 0 has a position
	relays         bool // see relay.go
	withdrew       bool // it has unsubscribed from a $heir/ filter
	awaitsQueue    bool // it changes subscriptions, for which its session must be whole

	// Receive changes these two under the shared state lock too.
	awaitsMemory bool
	partial      partial

	// Only Receive uses these five, so they need no lock.
	// debt is what its messages have added while memory was short, and it has not paused for.
	debt int64
	// storing says that the client's last message went to the store.
	storing bool
	// crowding says that this message went to a node that is behind in taking them.
	crowding bool
	// rereading says that the next packet was begun before a pause.
	rereading bool
	// refusing is why a connection that relays has had a message refused, until it sends that again.
	refusing refuse.Reason
	// aliases' incoming half is Receive's; the client's guard covers the outgoing.
	aliases alias.Table

	// Under its session's guard.
	owedFrom message.Time // since when it has owed an acknowledgement and given none
	aloneIn  uint64       // the batch that the last message to be sent alone had to wait for

	heardAt     atomic.Int64 // a message.Time; 0 while the broker is not listening
	resumeAt    atomic.Int64 // a message.Time, while paused by a rate limit
	aliasBytes  atomic.Int64
	excessBytes atomic.Int32
	timer       Timer
}

// Accept begins to serve a connection.
func (w *Worker) Accept(link Link, peer Peer) *Conn {
	w.Lock(Exclusive)
	defer w.Unlock()
	return w.accept(link, peer, false)
}

func (w *Worker) accept(link Link, peer Peer, inProcess bool) *Conn {
	b := w.broker
	c := &Conn{link: link, peer: peer, inProcess: inProcess, deadline: w.now.Add(b.settings.Limits.ConnectTimeout)}
	c.timer.Owner = c
	b.arriving[c] = struct{}{}
	b.timers.Set(&c.timer, c.deadline)
	if b.closed {
		c.Disconnect(w, ByBroker, nil)
	}
	return c
}

// Receive handles the whole packets at the start of data, and keeps none of it.
// If it reports a pause, the link must stop reading until its Resume is called.
func (c *Conn) Receive(w *Worker, data []byte) (used int, paused bool) {
	w.Lock(Shared)
	defer w.Unlock()
	c.heardAt.Store(int64(w.now))
	for c.phase != closed && used < len(data) {
		frame, err := c.split(w, data[used:])
		if err == nil {
			if frame.Size() == 0 {
				paused = c.awaitRest(w, data[used:])
				break
			}
			c.partial.complete()
			err = c.handle(w, frame)
		}
		if err == nil {
			c.partial.end()
			switch used += frame.Size(); {
			case c.phase != online:
			case frame.Type == packet.TypePublish && frame.Flags == 0:
				used += c.passBurst(w, frame, data[used:])
			case frame.Type == packet.TypePuback:
				used += c.takePubacks(w, data[used:])
			}
			continue
		}
		var fault *packet.Error
		if paused = !errors.As(err, &fault); paused {
			break
		}
		w.Lock(Exclusive)
		c.Disconnect(w, ByFailure, fault)
	}
	if c.phase == closed {
		return len(data), false
	}
	w.counts.BytesReceived += uint64(used)
	return used, paused
}

// ErrPaused leaves a packet unread. Whoever returns it has arranged for Resume.
var ErrPaused = errors.New("paused")

// pause stops reading for a reason of the broker's own, so the silence does not
// count against the client's keep-alive.
func (c *Conn) pause() error {
	c.heardAt.Store(0)
	c.rereading = true
	return ErrPaused
}

// Resume ends a pause.
func (c *Conn) Resume() { c.link.Resume() }

// Arriving reports whether the connection has been neither accepted nor closed. Like the
// two below, it needs the state lock.
func (c *Conn) Arriving() bool { return c.phase == arriving }

// Session is nil unless the connection is accepted and open.
func (c *Conn) Session() *Session {
	if c.phase != online {
		return nil
	}
	return c.client
}

// Protocol is the version of MQTT, or empty for an in-process connection.
func (c *Conn) Protocol() string {
	if c.inProcess {
		return ""
	}
	return c.version.String()
}

// StartedClean reports whether its CONNECT asked for a clean start.
func (c *Conn) StartedClean() bool { return c.clean }

// ResumeIn ends a pause after some time.
func (c *Conn) ResumeIn(w *Worker, wait time.Duration) {
	resumeAt := w.now.Add(wait)
	c.resumeAt.Store(int64(resumeAt))
	w.broker.timers.Advance(&c.timer, resumeAt)
}

func (c *Conn) split(w *Worker, data []byte) (packet.Frame, error) {
	limit := int(w.broker.settings.Limits.MaxPacketSize)
	if c.phase != arriving {
		return packet.Split(data, limit)
	}
	if packet.Type(data[0]>>4) != packet.TypeConnect { // [MQTT-3.1.0-1]
		return packet.Frame{}, packet.Errorf(packet.ProtocolError, "the first packet is not CONNECT: it starts with 0x%02X", data[0])
	}
	frame, err := packet.Split(data, min(limit, maxConnectBytes))
	if err == nil && frame.Size() == 0 && len(data) > usualConnectBytes && !c.bulky {
		if c.bulky = true; w.broker.bulkyArrivals.Add(1) > maxBulkyArrivals {
			err = packet.Errorf(packet.ServerBusy, "%d large CONNECT packets at once are the limit", maxBulkyArrivals)
		}
	}
	return frame, err
}

// arrive ends the wait for a connection to be accepted, one way or the other.
func (b *Broker) arrive(c *Conn) {
	delete(b.arriving, c)
	if c.bulky {
		c.bulky = false
		b.bulkyArrivals.Add(-1)
	}
}

func (c *Conn) handle(w *Worker, frame packet.Frame) error {
	if c.excessBytes.Load() > maxExcessBytes {
		if full, _ := c.out.Starve(); full {
			return ErrPaused
		}
		c.excessBytes.Store(0)
	}
	mode := Shared
	switch frame.Type {
	case packet.TypeConnect, packet.TypeSubscribe, packet.TypeUnsubscribe, packet.TypeDisconnect:
		mode = Exclusive
	}
	if w.Lock(mode); c.phase == closed {
		return nil
	}

	if c.trace != nil && c.phase == online && !c.rereading {
		c.trace.Frame("received", frame, c.version)
	}
	if c.rereading = false; frame.Type == packet.TypePublish {
		return c.onPublish(w, frame)
	}

	if frame.Type == packet.TypeSubscribe || frame.Type == packet.TypeUnsubscribe {
		if c.awaitsQueue = c.client.Half.Client; c.awaitsQueue {
			c.client.announce(w)
			return c.pause()
		}
	}
	w.counts.ControlReceived++
	switch frame.Type {
	case packet.TypePuback, packet.TypePubrec, packet.TypePubrel, packet.TypePubcomp:
		return c.onAck(w, frame)
	case packet.TypePingreq:
		return c.onPing(w, frame)
	case packet.TypeConnect:
		return c.onConnect(w, frame)
	case packet.TypeSubscribe:
		if err := c.awaitCluster(w, true); err != nil {
			return err
		}
		if c.client.durable && w.broker.commits.Congested() {
			return c.awaitDisk(w)
		}
		return c.onSubscribe(w, frame)
	case packet.TypeUnsubscribe:
		return c.onUnsubscribe(w, frame)
	case packet.TypeDisconnect:
		return c.onDisconnect(w, frame)
	case 0:
		return packet.Errorf(packet.MalformedPacket, "packet type 0 is reserved")
	}
	return packet.Errorf(packet.ProtocolError, "a client cannot send %s here", frame.Type)
}

func (c *Conn) onPing(w *Worker, frame packet.Frame) error {
	if err := frame.CheckEmpty(c.version); err != nil {
		return err
	}
	var buffer [2]byte
	c.reply(w, packet.AppendEmpty(buffer[:0], packet.TypePingresp))
	return nil
}

// Closed tells the broker that the peer has gone, and why. The broker still
// closes the link.
func (c *Conn) Closed(w *Worker, cause error) {
	w.Lock(Exclusive)
	defer w.Unlock()
	if c.phase == online {
		level := slog.LevelInfo // such as a fault in TLS or WebSocket
		if _, network := errors.AsType[syscall.Errno](cause); network || errors.Is(cause, io.EOF) || errors.Is(cause, io.ErrUnexpectedEOF) {
			level = slog.LevelDebug
		}
		w.Log(level, "connection lost", c.describe(slog.String("cause", cause.Error()))...)
	}
	c.Disconnect(w, ByFailure, nil)
}

func (c *Conn) describe(attrs ...slog.Attr) []slog.Attr {
	var about []slog.Attr
	if c.client != nil {
		about = append(about, slog.String("client", c.client.ClientID))
	} else if c.login != nil {
		about = append(about, slog.String("client", c.login.clientID))
	}
	if c.peer.Address.IsValid() {
		about = append(about, slog.String("address", c.peer.Address.String()))
	}
	return append(about, attrs...)
}
