package mosquittodb

import (
	"encoding/binary"
	"errors"
)

// A State says how far a delivery has come.
type State byte

// The states.
const (
	// Queued: it has never been sent.
	Queued State = iota
	// Sent: it awaits a PUBACK or a PUBREC.
	Sent
	// AwaitsPubcomp: the client has it, and only its packet id still matters.
	AwaitsPubcomp
	// AwaitsPubrel: it has come from the client.
	AwaitsPubrel
)

// A Delivery is a message on its way to or from one client.
type Delivery struct {
	Message MessageNumber
	// SubscriptionID is 0 for none.
	SubscriptionID uint32
	PacketID       uint16
	State          State
	QoS            byte
	Retain         bool
}

// Mosquitto's own numbers.
const (
	directionIn, directionOut = 0, 1

	waitForPuback, waitForPubrec   = 3, 5
	resendPubrel, waitForPubcomp   = 6, 9
	lastState                      = 11
	subscriptionIdentifierProperty = 0x0B
)

func (f *File) decodeDelivery(body []byte) (clientID []byte, d Delivery, err error) {
	if len(body) < deliveryBytes || deliveryBytes+lengthAt(body, 10) > len(body) {
		return nil, d, errLengths
	}
	idEnd := deliveryBytes + lengthAt(body, 10)
	d = Delivery{PacketID: uint16At(body, 8), QoS: body[12], Retain: body[14]>>4 != 0}
	switch state, dup, direction := body[13], body[14]&0x0F != 0, body[15]; {
	case d.QoS > 2 || state > lastState || direction > directionOut:
		return nil, d, errors.New("a queued message has an impossible QoS, state or direction")
	case direction == directionIn:
		d.State = AwaitsPubrel
	case d.QoS == 0:
	case state == resendPubrel || state == waitForPubcomp:
		d.State = AwaitsPubcomp
	// A client's return sets the state back to that of a new message, and then only DUP tells.
	case state == waitForPuback || state == waitForPubrec || dup:
		d.State = Sent
	}
	if d.State != Queued && d.PacketID == 0 {
		return nil, d, errors.New("a message in flight has no packet id")
	}
	if d.SubscriptionID, err = subscriptionIDIn(body[idEnd:]); err != nil {
		return nil, d, err
	}
	d.Message, err = f.find(body)
	return body[deliveryBytes:idEnd], d, err
}

// subscriptionIDIn reads the only property that a delivery can have.
func subscriptionIDIn(data []byte) (uint32, error) {
	properties, whole := propertiesIn(data)
	if !whole {
		return 0, errLengths
	}
	if len(properties) == 0 {
		return 0, nil
	}
	id, n := binary.Uvarint(properties[1:])
	if properties[0] != subscriptionIdentifierProperty || n <= 0 || n != len(properties)-1 || id > maxSubscriptionID {
		return 0, errors.New("a queued message has a property that is no subscription identifier")
	}
	return uint32(id), nil
}

// Outgoing visits what is on its way to a client, in the order of sending.
func (f *File) Outgoing(c *Client, visit func(Delivery) error) error {
	for records := f.chunksIn(c.deliveriesFrom, c.deliveriesEnd); records.more(); {
		if err := records.advance(); err != nil {
			return err
		}
		_, d, err := f.decodeDelivery(records.body)
		if err != nil {
			return damaged(records.start, "%v", err)
		}
		if d.State == AwaitsPubrel {
			continue
		}
		if err := visit(d); err != nil {
			return err
		}
	}
	return nil
}
