package bridge

import (
	"crypto/sha256"
	"time"

	"github.com/heirmq/heirmq/internal/edge/inprocess"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

const (
	// An echo is expected for between one and two spans, each of which ends after echoTime or maxEchoes.
	echoTime  = 30 * time.Second
	maxEchoes = 1 << 15
)

// hearsEchoes reports whether the other side sends the bridge its own messages back. It cannot be
// asked not to, if it speaks MQTT 3 and does not know bridges.
func (l *link) hearsEchoes() bool { return l.hello.Version != packet.V5 && !l.hello.Bridge }

// echoes counts the messages that are expected back, by their content. If another client publishes
// the same meanwhile, it does not matter which of the two is taken for the echo.
type echoes struct {
	newer, older map[digest]int
	since        time.Time
	// end is one above the position of the last delivery that is counted.
	end uint64
}

type digest [sha256.Size]byte

func digestOf(name string, payload []byte) (sum digest) {
	hash := sha256.New()
	hash.Write(append([]byte(name), 0))
	hash.Write(payload)
	hash.Sum(sum[:0])
	return sum
}

// expect counts a delivery once, however often it is sent: an echo too many is better than a message too few.
func (e *echoes) expect(d *inprocess.Delivery, name string, now time.Time) {
	if d.QoS > 0 {
		if d.Position < e.end {
			return
		}
		e.end = d.Position + 1
	}
	e.age(now)
	e.newer[digestOf(name, d.Payload)]++
}

// heard reports whether an incoming message is an echo.
func (e *echoes) heard(name string, payload []byte, now time.Time) bool {
	if e.age(now); len(e.older)+len(e.newer) == 0 {
		return false
	}
	sum := digestOf(name, payload)
	for _, counts := range [2]map[digest]int{e.older, e.newer} {
		if counts[sum] > 0 {
			if counts[sum]--; counts[sum] == 0 {
				delete(counts, sum)
			}
			return true
		}
	}
	return false
}

func (e *echoes) age(now time.Time) {
	switch age := now.Sub(e.since); {
	case age > 2*echoTime:
		e.older, e.newer, e.since = nil, make(map[digest]int), now
	case age > echoTime || len(e.newer) >= maxEchoes:
		e.older, e.newer, e.since = e.newer, make(map[digest]int), now
	}
}
