package workload

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"time"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// A client is what publishers and subscribers share: a session, visited over one
// connection after another.
type client struct {
	workload *Workload
	id       string
	version  packet.Version
	random   *rand.Rand
	// team is zero for a client that is on its own.
	team Team
	// home is the address that last confirmed the session; empty before any has.
	home string
	// A clean client starts anew with each connection. A patient one never gives up on a node.
	clean, patient bool
	// wasted is the time recently spent waiting for nodes that never answered. It is added to
	// the client's timeout, or a cluster that is only slow would never be waited for long
	// enough.
	wasted time.Duration
}

func (w *Workload) newClient(id string, random *rand.Rand) client {
	versions := []packet.Version{packet.V311, packet.V5}
	return client{workload: w, id: id, version: versions[random.IntN(2)], random: rand.New(rand.NewPCG(random.Uint64(), 0))}
}

func (c *client) choose(addresses []string) string { return addresses[c.random.IntN(len(addresses))] }

func (c *client) waste(waited time.Duration) {
	c.wasted = min(c.wasted+waited, 4*c.workload.options.Patience)
}

func (c *client) connect(ctx context.Context, address string) (*connection, error) {
	hello := packet.Connect{Version: c.version, ClientID: c.id, CleanStart: c.clean, ReceiveMaximum: uint16(1 + c.random.IntN(64))}
	if c.patient { // It has come to collect all that is left, which a small window makes slow.
		hello.ReceiveMaximum *= 16
	}
	if !c.clean {
		hello.SessionExpirySeconds = session.NeverExpires
	}
	var patience time.Duration
	if most := c.workload.options.Patience; most > 0 && !c.patient {
		patience = c.wasted + most/4 + time.Duration(c.random.Int64N(int64(most*3/4)))
	}
	began := time.Now()
	conn, present, err := c.workload.dial(ctx, address, hello, c.team, patience)
	if err == nil {
		c.wasted /= 2
	} else if time.Since(began) >= patience {
		c.waste(patience)
	}
	if err != nil || c.clean {
		return conn, err
	}
	if c.home != "" && !present {
		c.workload.fail("%s %s has lost its session", time.Now().Format(TimeFormat), conn.visit)
	}
	if c.home != "" && c.home != address {
		c.workload.hops.Add(1)
	}
	c.home = address
	return conn, nil
}

type connection struct {
	net.Conn
	version packet.Version
	frames  *packet.Scanner
	output  *bufio.Writer
	stop    func() bool
	// patience bounds each wait for the node, unless it is zero.
	patience time.Duration
	// failure is that of the last read.
	failure error

	visit    Visit
	recorder *recorder
}

var errRefused = errors.New("the broker refused the connection")

func (w *Workload) dial(ctx context.Context, address string, hello packet.Connect, team Team, patience time.Duration) (_ *connection, present bool, err error) {
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, false, err
	}
	c := &connection{Conn: raw, version: hello.Version, output: bufio.NewWriter(raw), patience: patience, recorder: &w.recorder}
	c.visit = Visit{Client: hello.ClientID, Serial: w.visits.Add(1), Node: address, Team: team}
	c.record(Dialed, Message{}, 0)
	c.frames = packet.NewScanner(readerFunc(c.flushAndRead))
	c.stop = context.AfterFunc(ctx, func() { _ = raw.Close() })
	c.send(hello.Append(nil))
	answer, err := c.next()
	if err == nil && (answer.Type != packet.TypeConnack || answer.Body[1] != 0) {
		err = errRefused
	}
	if err != nil {
		c.close()
		return nil, false, err
	}
	c.record(Accepted, Message{}, 0)
	return c, answer.Body[0] == 1, nil
}

func (c *connection) record(kind Kind, message Message, qos byte) {
	c.recorder.record(Event{Kind: kind, Visit: c.visit, Message: message, QoS: qos})
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(into []byte) (int, error) { return f(into) }

// flushAndRead writes only when the client has to wait, so packets go in bursts.
func (c *connection) flushAndRead(into []byte) (count int, _ error) {
	if c.patience > 0 {
		_ = c.SetDeadline(time.Now().Add(c.patience)) // The next call fails too.
	}
	if err := c.output.Flush(); err != nil {
		return 0, err
	}
	count, c.failure = c.Read(into)
	return count, c.failure
}

// send leaves any failure for next to report.
func (c *connection) send(encoded []byte) { _, _ = c.output.Write(encoded) }

func (c *connection) acknowledge(kind packet.Type, id uint16) {
	c.send(packet.Ack{Type: kind, PacketID: id}.Append(nil, c.version))
}

func (c *connection) next() (packet.Frame, error) {
	if frame, more := c.frames.Next(); more && frame.Type != packet.TypeDisconnect {
		return frame, nil
	}
	return packet.Frame{}, cmp.Or(c.failure, io.ErrUnexpectedEOF)
}

func (c *connection) subscribe(qos byte, filters ...string) {
	c.subscribeWith(packet.Options{QoS: qos}, filters...)
}

func (c *connection) subscribeWith(options packet.Options, filters ...string) {
	request := packet.Subscribe{PacketID: 1}
	for _, filter := range filters {
		request.Requests = append(request.Requests, packet.Request{Filter: filter, Options: options})
	}
	c.send(request.Append(nil, c.version))
}

// close says no goodbye, and loses what has not been flushed.
func (c *connection) close() {
	c.stop()
	_ = c.Close()
}
