package workload

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// A publisher numbers its messages from 1. It sends one again only until it is
// acknowledged, so one that the broker loses after that is gone for good. A clean
// publisher abandons what is unacknowledged when its connection ends.
type publisher struct {
	client
	index   int
	qos     byte
	sent    uint32
	flights []flight
	// retainsNone leaves the retain flag off all its messages.
	retainsNone bool
	// acknowledged counts such messages, and retained is the last of them that is retained.
	acknowledged, retained atomic.Uint32
}

func topicOf(publisher int) string { return fmt.Sprint("load/", publisher) }

type flight struct {
	number   uint32
	released bool
}

// window is small, and so are the packet ids, so that ids are soon reused.
const window = 16

func (f flight) packetID() uint16 { return uint16(f.number%(2*window)) + 1 }

func (p *publisher) visit(ctx context.Context, address string, finishing bool) error {
	conn, err := p.connect(ctx, address)
	if err != nil {
		return err
	}
	defer conn.close()
	if p.clean {
		p.flights = nil
	}
	for _, f := range p.flights {
		p.transmit(conn, f, true)
	}
	// A last message tells the subscribers that no more is to come.
	lastDue := finishing
	for stay := p.random.IntN(300); stay > 0 || finishing; stay-- {
		for (!finishing || lastDue) && p.hasRoom() {
			time.Sleep(p.workload.options.Pause)
			p.sendNext(conn)
			lastDue = false
		}
		if len(p.flights) == 0 {
			return nil
		}
		frame, err := conn.next()
		if err != nil {
			return err
		}
		if refused := p.onAck(conn, frame); refused {
			lastDue = finishing
		}
	}
	return nil
}

func (p *publisher) hasRoom() bool {
	return len(p.flights) < window && (len(p.flights) == 0 || p.sent-p.flights[0].number < window)
}

func (p *publisher) sendNext(conn *connection) {
	p.sent++
	p.flights = append(p.flights, flight{number: p.sent})
	p.transmit(conn, flight{number: p.sent}, false)
}

func (p *publisher) retains(number uint32) bool { return number%retainEvery == 0 && !p.retainsNone }

func (p *publisher) transmit(conn *connection, f flight, again bool) {
	if f.released {
		conn.acknowledge(packet.TypePubrel, f.packetID())
		return
	}
	conn.record(Sent, Message{topicOf(p.index), f.number}, p.qos)
	publish := packet.Publish{
		Topic: topicOf(p.index), Payload: payloadOf(p.index, f.number),
		PacketID: f.packetID(), QoS: p.qos, Dup: again, Retain: p.retains(f.number),
	}
	conn.send(publish.Append(nil, p.version))
}

func (p *publisher) onAck(conn *connection, frame packet.Frame) (refused bool) {
	ack, err := packet.DecodeAck(frame, p.version)
	i := slices.IndexFunc(p.flights, func(f flight) bool { return f.packetID() == ack.PacketID })
	if err == nil && i >= 0 && ack.Reason == packet.QuotaExceeded && p.workload.options.Refusals {
		p.flights = slices.Delete(p.flights, i, i+1)
		return true
	}
	if err != nil || i < 0 || ack.Reason.Failed() && ack.Type != packet.TypePubcomp {
		p.workload.fail("%s did not expect %s %+v", p.id, frame.Type, ack)
		return false
	}
	if number := p.flights[i].number; ack.Type != packet.TypePubcomp {
		conn.record(Acknowledged, Message{topicOf(p.index), number}, p.qos)
		if p.acknowledged.Add(1); p.retains(number) {
			p.retained.Store(number)
		}
	}
	if ack.Type == packet.TypePubrec {
		p.flights[i].released = true
		conn.acknowledge(packet.TypePubrel, ack.PacketID)
	} else {
		p.flights = slices.Delete(p.flights, i, i+1)
	}
	return false
}
