// Package hint tells the log about requests that MQTT lets the broker grant, but that will
// not do what the client expects.
package hint

import (
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/refuse"
	"github.com/heirmq/heirmq/internal/broker/rules"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/broker/sys"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

const (
	maxHintSubjects = 1024
	hintInterval    = time.Hour
	hintBurst       = 100
)

// A Log paces the log lines about requests that MQTT lets the broker grant, but that
// will not do what the client expects. A fleet repeats its mistakes, so each is told
// once in hintInterval. The mutex is a leaf.
type Log struct {
	mu   sync.Mutex
	told *simplelru.LRU[hint, message.Time]
	pace *rate.Limiter
}

type hint struct{ text, subject string }

// NewLog returns one that has told nothing.
func NewLog() *Log {
	h := new(Log)
	h.told, _ = simplelru.NewLRU[hint, message.Time](maxHintSubjects, nil) // fails only for a size below 1
	h.pace = rate.NewLimiter(1, hintBurst)
	return h
}

func (h *Log) due(about hint, now message.Time) bool {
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

// An Output takes the lines.
type Output interface {
	Now() message.Time
	Log(level slog.Level, text string, attrs ...slog.Attr)
}

// tell logs about a client's topic or filter, unless it has about the same subject lately.
func (h *Log) tell(out Output, text, subject, clientID, key, value string) {
	if h.due(hint{text, subject}, out.Now()) {
		out.Log(slog.LevelWarn, text, slog.String("client", clientID), slog.String(key, strings.Clone(value)))
	}
}

// Topic is for a valid topic to which the client may publish.
func (h *Log) Topic(out Output, clientID, name string) {
	if name[0] == '$' {
		h.prefix(out, clientID, name)
	}
}

func (h *Log) prefix(out Output, clientID, name string) {
	if first, _, _ := strings.Cut(name, "/"); first+"/" != sys.Prefix {
		h.tell(out, "the topic's $ prefix has no special meaning here, so the message goes at once, and only to filters that start with that prefix",
			first, clientID, "topic", name)
	}
}

// A Grant is a subscription that has been granted.
type Grant struct {
	ClientID, User  string
	Filter, Pattern string
	Request         *succession.Request
	Rights          *auth.Rights
}

// Filter is for each grant. Reported says whether the broker publishes a $SYS topic that a
// pattern matches.
func (h *Log) Filter(out Output, g Grant, reported func(pattern string) bool) {
	tell := func(text, subject string) { h.tell(out, text, subject, g.ClientID, "filter", g.Filter) }
	switch first, _, _ := strings.Cut(g.Pattern, "/"); {
	case g.Request != nil:
		switch d := g.Request.Declaration; {
		case d == nil:
		case !slices.ContainsFunc(d.Successors, func(successor succession.Successor) bool { return successor.ID != g.ClientID }):
			tell("the client names only itself as its successor, so nobody can stand in for it", g.ClientID)
		case d.Vendor != "" && !slices.Contains(d.Successors, succession.Successor{Any: true}):
			tell("vendor chooses only the offers that * stands for, and the list has no *", g.Filter)
		}
	case first+"/" == sys.Prefix && !reported(g.Pattern):
		tell("the broker publishes no $SYS topic that the filter matches", g.Pattern)
	case first+"/" != sys.Prefix && strings.HasPrefix(first, "$"):
		tell("the filter's $ prefix has no special meaning here, so it matches only topics that start with that prefix", first)
	case g.Rights.CheckFilter(g.Pattern) == auth.Deny:
		tell("the ACL lets the client read nothing that the filter matches", g.User+"\x00"+g.Pattern)
	}
}

// Properties names the heir- user properties of a packet that has no use for them.
func (h *Log) Properties(out Output, clientID string, kind packet.Type, given []packet.UserProperty, known string) {
	for _, property := range given {
		if property.Name != known {
			h.tell(out, "the user property means nothing in "+kind.String()+", which takes only "+known, property.Name, clientID, "property", property.Name)
		}
	}
}

// Will is for a client that has just connected.
func (h *Log) Will(out Output, c *session.Record, rights *auth.Rights) {
	if will := c.Will; will != nil && (rules.Reserved(will.Topic) || rights.CheckFile(auth.Write, will.Topic) == auth.Deny) {
		h.tell(out, "the client may not publish to its will's topic, so the will is refused unless that changes", c.User+"\x00"+will.Topic, c.ClientID, "topic", will.Topic)
	}
}

// Withheld is for a retained message whose topic has a control character.
func (h *Log) Withheld(out Output, clientID, name string) {
	h.tell(out, "withholding a retained message, since its topic "+refuse.HoldsControl+"; heirmq retained rm removes it", name, clientID, "topic", name)
}

// UnknownListener tells of a session whose rights this node cannot know. It is silent if another
// broker's file has not named the listener, since no setting is at fault then.
func (h *Log) UnknownListener(out Output, c *session.Record) {
	if c.Listener == auth.UnknownListener || c.Listener == auth.KeyOfPort(0) {
		return
	}
	h.tell(out, "this node has no listener like the one through which the client last connected, so its messages wait until it connects again",
		strconv.FormatUint(uint64(c.Listener), 16), c.ClientID, "user", c.User)
}
