package definition

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// A Topic is one filter of a bridge. Its topics are LocalPrefix and the filter here, and
// RemotePrefix and the filter on the other side.
type Topic struct {
	// Filter may be empty if both prefixes are given, which then name one topic. It may start with
	// $share/GROUP/ or $tag/KEYS/, which stay ahead of the prefix on the side that subscribes.
	Filter    string    `json:"filter" toml:"filter"`
	Direction Direction `json:"direction,omitempty" toml:"direction,omitempty"`
	// QoS is the highest at which its messages cross; nil is 2, so that each keeps its own.
	QoS          *int   `json:"qos,omitempty" toml:"qos,omitempty"`
	LocalPrefix  string `json:"local-prefix,omitempty" toml:"local-prefix,omitempty"`
	RemotePrefix string `json:"remote-prefix,omitempty" toml:"remote-prefix,omitempty"`
}

// A Direction is the way that messages go, as seen from this broker. Empty is out.
type Direction string

// The directions.
const (
	Out  Direction = "out"
	In   Direction = "in"
	Both Direction = "both"
)

// Sends reports whether messages go out.
func (t *Topic) Sends() bool { return t.Direction != In }

// Receives reports whether messages come in.
func (t *Topic) Receives() bool { return t.Direction == In || t.Direction == Both }

// Ceiling is the highest QoS.
func (t *Topic) Ceiling() byte {
	if t.QoS == nil {
		return 2
	}
	return byte(*t.QoS)
}

// Succession reports whether the filter is a $heir/ one, which names successors or offers to
// be one, and matches no topic.
func (t *Topic) Succession() bool { return strings.HasPrefix(t.Filter, succession.Prefix) }

// Under returns the filter to subscribe to on the side that has a prefix, and the part of
// that which topics are matched with.
func (t *Topic) Under(prefix string) (filter, pattern string) {
	head, pattern, _ := splitFilter(t.Filter)
	return head + prefix + pattern, prefix + pattern
}

func splitFilter(filter string) (head, pattern string, err error) {
	if _, pattern, err = topic.SplitShared(filter); err == nil {
		_, pattern, err = tag.SplitFilter(pattern)
	}
	return strings.TrimSuffix(filter, pattern), pattern, err
}

func (t *Topic) check() error {
	whole := t.Filter + t.LocalPrefix + t.RemotePrefix
	switch d := t.Direction; {
	case d != "" && d != Out && d != In && d != Both:
		return wrong("direction", ` is "out", "in" or "both", not %.80q`, d)
	case t.QoS != nil && (*t.QoS < 0 || *t.QoS > 2):
		return wrong("qos", " is 0, 1 or 2")
	case len(whole) > maxNameBytes || !plainText(whole):
		return fmt.Errorf("a filter and its prefixes are up to %d bytes of text, with no control characters", maxNameBytes)
	case strings.ContainsAny(t.LocalPrefix+t.RemotePrefix, "+#"):
		return errors.New("a prefix cannot hold a wildcard")
	case t.Filter == "" && (t.LocalPrefix == "" || t.RemotePrefix == ""):
		return errors.New("give a filter, or both prefixes to bridge one topic under another name")
	case t.Succession() && (t.Receives() || whole != t.Filter):
		return errors.New("a $heir/ filter is about the bridge's own queue, so it goes out and takes no prefix")
	case t.Succession():
		return nil // the broker judges it, as it does a client's
	}
	head, _, err := splitFilter(t.Filter)
	if err != nil {
		return wrong("filter", " %.80q: %w", t.Filter, err)
	}
	if strings.HasPrefix(head, topic.SharePrefix) && t.Direction == Both {
		return errors.New("a shared filter goes in or out, since both would bring each message back")
	}
	for _, prefix := range []string{t.LocalPrefix, t.RemotePrefix} {
		_, pattern := t.Under(prefix)
		if err := topic.CheckFilter(pattern, math.MaxInt); err != nil {
			return fmt.Errorf("%.80q: %w%s", pattern, err, adviceOn(prefix))
		}
		if head, _, err := splitFilter(pattern); head != "" || err != nil || strings.HasPrefix(pattern, succession.Prefix) {
			return fmt.Errorf("%.80q is no topic; $share/, $tag/ and $heir/ go at the start of the filter, not in a prefix", pattern)
		}
	}
	return nil
}

func adviceOn(prefix string) string {
	if prefix == "" || strings.HasSuffix(prefix, "/") {
		return ""
	}
	return "; the prefix may need a / at its end"
}
