package workload

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// A Rivalry is some clients that stay connected to one node while their ids are
// taken on others, to see whether both connections are then served.
type Rivalry struct {
	rivals []*rival
	ended  chan struct{}
}

type rival struct {
	client
	qos byte
	old *connection
}

// Linger connects a clean client to a node, and if asked a persistent one. They
// stay until the node closes their connections, or ctx ends.
func (w *Workload) Linger(ctx context.Context, address string, persistent bool) (*Rivalry, error) {
	r := &Rivalry{ended: make(chan struct{})}
	round := w.rivalries.Add(1)
	random := rand.New(rand.NewPCG(w.seed, uint64(round)))
	var listeners sync.WaitGroup
	// What a clean client publishes to itself needs no disk and no replica, so only the end of
	// the node's lease can stop it from being delivered.
	cleans := []bool{true}
	if persistent {
		cleans = append(cleans, false)
	}
	for i, clean := range cleans {
		one := &rival{client: w.newClient(fmt.Sprint("rival-", round, "-", i), random), qos: byte(1 + random.IntN(2))}
		one.clean, one.patient = clean, true
		if err := persist(ctx, func() error { return one.linger(ctx, address) }); err != nil {
			return nil, fmt.Errorf("%s cannot connect: %w", one.id, err)
		}
		r.rivals = append(r.rivals, one)
		listeners.Go(one.listen)
	}
	go func() {
		listeners.Wait()
		close(r.ended)
	}()
	return r, nil
}

// Usurp connects again under each id, at any of the addresses, and then publishes
// on both connections.
func (r *Rivalry) Usurp(ctx context.Context, addresses []string) error {
	for _, one := range r.rivals {
		if err := persist(ctx, func() error { return one.usurp(ctx, one.choose(addresses)) }); err != nil {
			return fmt.Errorf("%s cannot connect elsewhere: %w", one.id, err)
		}
	}
	return nil
}

// Ended is closed once all the first connections are, and the history has all that they got.
func (r *Rivalry) Ended() <-chan struct{} { return r.ended }

// persist tries again until it succeeds. It returns the last failure if ctx ends first.
func persist(ctx context.Context, try func() error) error {
	for err := try(); err != nil; err = try() {
		if time.Sleep(retryWait); ctx.Err() != nil {
			return err
		}
	}
	return nil
}

func (r *rival) topic() string { return "rivals/" + r.id }

func (r *rival) linger(ctx context.Context, address string) (err error) {
	if r.old, err = r.connect(ctx, address); err != nil {
		return err
	}
	r.old.subscribe(r.qos, r.topic())
	if _, err = r.old.next(); err != nil {
		r.old.close()
	}
	return err
}

// The numbers, and packet ids, of what a rival publishes on each connection.
const (
	onOld = 1
	onNew = 2
)

func (r *rival) usurp(ctx context.Context, address string) error {
	conn, err := r.connect(ctx, address)
	if err != nil {
		return err
	}
	defer conn.close()
	r.publish(r.old, onOld)
	r.publish(conn, onNew)
	_, err = conn.next()
	return err
}

// publish writes straight to the socket, because the connection's buffer belongs to the
// goroutine that reads.
func (r *rival) publish(conn *connection, number byte) {
	conn.record(Sent, Message{r.topic(), uint32(number)}, r.qos)
	publish := packet.Publish{Topic: r.topic(), Payload: []byte{number}, PacketID: uint16(number), QoS: r.qos}
	_, _ = conn.Write(publish.Append(nil, r.version)) // The old one ought to be closed.
}

func (r *rival) listen() {
	defer r.old.close()
	for {
		frame, err := r.old.next()
		if err != nil {
			return
		}
		var p packet.Publish
		if frame.Type == packet.TypePublish && p.Decode(frame, r.version) == nil && len(p.Payload) == 1 {
			r.old.record(Delivered, Message{r.topic(), uint32(p.Payload[0])}, p.QoS)
		} else if frame.Type != packet.TypePuback && frame.Type != packet.TypePubrec {
			r.workload.fail("%s did not expect %s", r.id, frame.Type)
		} else if ack, err := packet.DecodeAck(frame, r.version); err == nil && !ack.Reason.Failed() {
			r.old.record(Acknowledged, Message{r.topic(), uint32(ack.PacketID)}, r.qos)
		}
	}
}
