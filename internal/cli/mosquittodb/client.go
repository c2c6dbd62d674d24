package mosquittodb

import (
	"encoding/binary"
	"errors"
	"math/bits"
	"strings"
	"time"
)

// A Client is a persistent session, of a client or of one of Mosquitto's own bridges.
type Client struct {
	ID string
	// User is empty for an anonymous client, and if UserUnknown is set. For a bridge it is the name
	// with which that logs in at the other broker.
	User string
	// UserUnknown is set in version 5, which has no users, and where the name may be another client's.
	UserUnknown bool
	// Port is that of the listener through which it last connected, or 0 if the file does not tell.
	// Later releases of 2.0 forget it when the client leaves.
	Port uint16
	// ExpirySeconds is the Session Expiry Interval. Expires is zero if that has not begun, or has no end.
	ExpirySeconds uint32
	Expires       time.Time
	Subscriptions []Subscription
	// Incoming has the messages that it has published at QoS 2, and that await its PUBREL.
	// Mosquitto has given them to nobody yet.
	Incoming []Delivery

	deliveriesFrom, deliveriesEnd int64
}

// A Subscription is one filter of one client.
type Subscription struct {
	Filter                     string
	ID                         uint32
	QoS                        byte
	NoLocal, RetainAsPublished bool
}

func (s *scan) decodeClient() (c *Client, err error) {
	body := s.body
	if len(body) < s.clientBytes {
		return nil, errLengths
	}
	idEnd, userBytes := s.clientBytes+lengthAt(body, 14), 0
	if s.Version > 5 {
		userBytes = lengthAt(body, 18)
	}
	if idEnd+userBytes != len(body) {
		return nil, errLengths
	}
	c = &Client{ID: string(body[s.clientBytes:idEnd]), ExpirySeconds: binary.BigEndian.Uint32(body[8:]), UserUnknown: true}
	if c.ID == "" || !isText(c.ID) {
		return nil, errors.New("a client id is empty, or is not text")
	}
	if s.Version > 5 {
		c.Port = s.leftovers.judgePort(uint16At(body, 16), s.order)
		c.User, c.UserUnknown = s.leftovers.judgeUser(string(body[idEnd:]), s.order)
	}
	c.Expires, err = s.timeAt(body, 0)
	return c, err
}

// leftovers recognizes a fault of Mosquitto up to 2.0.15, which does not clear its record between two
// clients. One with no user or no listener gets those of the client before it, and the port and the
// name's length are converted to big-endian once more. On a little-endian machine, the anonymous
// clients after "ann" so have in turn 768 bytes of memory that begin with "ann", and "ann" itself.
type leftovers struct {
	// user is the last name that was a client's own, and userBytes the last length.
	user            string
	userBytes, port uint16
}

func convertedAgain(number uint16, order binary.ByteOrder) uint16 {
	if order == binary.BigEndian {
		return number
	}
	return bits.ReverseBytes16(number)
}

func (l *leftovers) judgeUser(written string, order binary.ByteOrder) (user string, unknown bool) {
	name, _, overrun := strings.Cut(written, "\x00")
	left := len(written) == int(convertedAgain(l.userBytes, order)) && strings.HasPrefix(l.user, name)
	switch l.userBytes = uint16(len(written)); {
	case written == "" || overrun:
		return "", false
	case left:
		return "", true
	}
	if l.user = name; !isText(name) { // Mosquitto does not check one that it takes from a certificate.
		return "", true
	}
	return name, false
}

// judgePort cannot tell a leftover from a client's own port if that has two equal bytes, or on a big-endian
// machine. It then gives none, since a wrong port would give a session another listener's rights and hide a bridge.
func (l *leftovers) judgePort(written uint16, order binary.ByteOrder) uint16 {
	left := written == convertedAgain(l.port, order)
	if l.port = written; left {
		return 0
	}
	return written
}

// maxSubscriptionID is the largest Variable Byte Integer.
const maxSubscriptionID = 1<<28 - 1

func decodeSubscription(body []byte) (clientID []byte, s Subscription, err error) {
	const noLocal, retainAsPublished = 1 << 2, 1 << 3
	if len(body) < subscriptionBytes || subscriptionBytes+lengthAt(body, 4)+lengthAt(body, 6) != len(body) {
		return nil, s, errLengths
	}
	idEnd := subscriptionBytes + lengthAt(body, 4)
	s = Subscription{
		Filter: string(body[idEnd:]), ID: binary.BigEndian.Uint32(body), QoS: body[8],
		NoLocal: body[9]&noLocal != 0, RetainAsPublished: body[9]&retainAsPublished != 0,
	}
	if s.QoS > 2 || s.ID > maxSubscriptionID || !isText(s.Filter) {
		return nil, s, errors.New("a subscription has an impossible filter, QoS or identifier")
	}
	return body[subscriptionBytes:idEnd], s, nil
}
