package broker

import (
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

const (
	maxHintSubjects = 1024
	hintInterval    = time.Hour
	hintBurst       = 100
)

// hints paces the log lines about requests that MQTT lets the broker grant, but that
// will not do what the client expects. A fleet repeats its mistakes, so each is told
// once in hintInterval. The mutex is a leaf.
type hints struct {
	mu   sync.Mutex
	told *simplelru.LRU[hint, message.Time]
	pace *rate.Limiter
}

type hint struct{ text, subject string }

func (h *hints) init() {
	h.told, _ = simplelru.NewLRU[hint, message.Time](maxHintSubjects, nil) // fails only for a size below 1
	h.pace = rate.NewLimiter(1, hintBurst)
}

func (h *hints) due(about hint, now message.Time) bool {
	const maxSubjectBytes = 256
	about.subject = about.subject[:min(len(about.subject), maxSubjectBytes)]
	h.mu.Lock()
	defer h.mu.Unlock()
	if again, told := h.told.Get(about); told && !again.Passed(now) || !h.pace.Allow() {
		return false
	}
	about.subject = strings.Clone(about.subject)
	h.told.Add(about, now.Add(hintInterval))
	return true
}

// hint logs about a client's topic or filter, unless it has about the same subject lately.
func (w *Worker) hint(text, subject, clientID, key, value string) {
	if w.broker.hints.due(hint{text, subject}, w.now) {
		w.note(slog.LevelWarn, text, slog.String("client", clientID), slog.String(key, strings.Clone(value)))
	}
}

// hintAtTopic is for a valid topic to which the client may publish.
func (w *Worker) hintAtTopic(clientID, name string) {
	if name[0] == '$' {
		w.hintAtPrefix(clientID, name)
	}
}

func (w *Worker) hintAtPrefix(clientID, name string) {
	if first, _, _ := strings.Cut(name, "/"); first+"/" != sysPrefix {
		w.hint("the topic's $ prefix has no special meaning here, so the message goes at once, and only to filters that start with that prefix",
			first, clientID, "topic", name)
	}
}

// hintAtFilter is for a subscription that has been granted.
func (w *Worker) hintAtFilter(s *subscription) {
	id := s.client.ClientID
	switch first, _, _ := strings.Cut(s.pattern, "/"); {
	case s.request != nil:
		w.hintAtDeclaration(id, s)
	case first+"/" == sysPrefix && !w.broker.reportsUnder(s.pattern):
		w.hint("the broker publishes no $SYS topic that the filter matches", s.pattern, id, "filter", s.Filter)
	case first+"/" != sysPrefix && strings.HasPrefix(first, "$"):
		w.hint("the filter's $ prefix has no special meaning here, so it matches only topics that start with that prefix",
			first, id, "filter", s.Filter)
	case !w.broker.settings.RefuseUnreadable && s.client.rights.CheckFilter(s.pattern) == auth.Deny:
		w.hint("the ACL lets the client read nothing that the filter matches", s.client.User+"\x00"+s.pattern, id, "filter", s.Filter)
	}
}

func (w *Worker) hintAtDeclaration(clientID string, s *subscription) {
	switch d := s.request.Declaration; {
	case d == nil:
	case !slices.ContainsFunc(d.Successors, func(successor succession.Successor) bool { return successor.ID != clientID }):
		w.hint("the client names only itself as its successor, so nobody can stand in for it", clientID, clientID, "filter", s.Filter)
	case d.Vendor != "" && !slices.Contains(d.Successors, succession.Successor{Any: true}):
		w.hint("vendor chooses only the offers that * stands for, and the list has no *", s.Filter, clientID, "filter", s.Filter)
	}
}

// hintAtProperties names the heir- user properties of a packet that has no use for them.
func (w *Worker) hintAtProperties(clientID string, kind packet.Type, given []packet.UserProperty, known string) {
	for _, property := range given {
		if property.Name != known {
			w.hint("the user property means nothing in "+kind.String()+", which takes only "+known, property.Name, clientID, "property", property.Name)
		}
	}
}

// hintAtWill is for a client that has just connected.
func (w *Worker) hintAtWill(c *client) {
	if will := c.Will; will != nil && (reserved(will.Topic) || c.rights.CheckFile(auth.Write, will.Topic) == auth.Deny) {
		w.hint("the client may not publish to its will's topic, so the will is refused unless that changes", c.User+"\x00"+will.Topic, c.ClientID, "topic", will.Topic)
	}
}

// reportsUnder reports whether anything can be published that a $SYS filter matches.
func (b *Broker) reportsUnder(filter string) bool {
	overlaps := func(published string) bool { return topic.Overlap(filter, published) }
	if slices.ContainsFunc([]string{sysPrefix + "clients/+/connected", sysPrefix + "clients/+/disconnected", bridgeStateFilter}, overlaps) {
		return true
	}
	for name := range b.sys.last {
		if b.settings.SysInterval > 0 && overlaps(name) {
			return true
		}
	}
	return false
}
