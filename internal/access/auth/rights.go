package auth

import (
	"strings"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// An Action is what a client wants to do with a topic.
type Action byte

// The actions.
const (
	Read Action = iota
	Write
)

func (a Action) String() string {
	if a == Read {
		return "read"
	}
	return "write"
}

// A Verdict answers whether a client may take an action.
type Verdict byte

// The verdicts.
const (
	Allow Verdict = iota
	Deny
	// Pending means that the hook has to be asked, with Await.
	Pending
	// Unavailable means that the hook failed just now. It allows nothing, but is
	// no reason to drop a queued message.
	Unavailable
)

func (v Verdict) String() string { return [...]string{"allow", "deny", "pending", "unavailable"}[v] }

// Rights are one session's view of the ACLs and the roles. They are safe for
// concurrent use. Nil Rights allow everything.
type Rights struct {
	policy *Policy
	// own and patterns are nil where none apply.
	own, patterns *ruleNode
	names         names
	grant         atomic.Pointer[grant]
}

// Rights returns a client's rights, or nil if nothing can restrict them.
func (p *Policy) Rights(clientID, user string) *Rights {
	if p.acl == nil && p.aclHook == nil && (p.accounts == nil || user == "") {
		return nil
	}
	if !p.TrustsNames() { // Load has refused an ACL file that needs one; a hook's rules are unknown
		user = ""
	}
	r := &Rights{policy: p}
	r.names.text = [nameCount]string{clientName: clientID, userName: user}
	if p.acl != nil {
		r.own, r.patterns = p.acl.users[user], p.acl.patterns
	}
	for i, name := range r.names.text {
		switch {
		case strings.ContainsAny(name, "+#"):
			r.patterns, r.names.effect[i] = nil, denied // as in Mosquitto, even those without that name
		case strings.Contains(name, "/"):
			// Otherwise "devices/%c/#" would give "a/b" a part of what is a's.
			r.names.effect[i] = denied
		default:
			r.names.effect[i] = mayRead | mayWrite | denied
		}
	}
	return r
}

// Check answers from the rules and from what the hook has said; both must allow.
// It starts no request and does not keep topic. With rules alone it takes no
// lock and allocates nothing, but once after an account or a role has changed.
func (r *Rights) Check(a Action, topic string) Verdict {
	if verdict := r.CheckFile(a, topic); verdict != Allow || r == nil || r.policy.aclHook == nil {
		return verdict
	}
	if known, ok := r.policy.aclHook.cached(r.hookKey(a, topic)); ok {
		return verdictOf(known.reason)
	}
	if r.policy.tasks.stopped() {
		return Unavailable
	}
	return Pending
}

// CheckFile answers from the rules alone: an account's roles, or else the file. The file has
// Mosquitto's order: the user's denials, the user's grants, the patterns' denials, the patterns' grants.
func (r *Rights) CheckFile(a Action, topic string) Verdict {
	if r == nil {
		return Allow
	}
	var found access
	switch roles, decisive := r.granted(), (mayRead|mayRead<<denialShift)<<a; {
	case roles != nil:
		found = roles.match(topic, &r.names) & decisive
	case r.policy.acl == nil:
		return Allow
	default:
		if found = r.own.match(topic, &r.names) & decisive; found == 0 {
			found = r.patterns.match(topic, &r.names) & decisive
		}
	}
	if found == 0 || found&denied != 0 {
		return Deny
	}
	return Allow
}

// aclQuestion is the body of a request to the ACL hook.
type aclQuestion struct {
	Client string `json:"client"`
	User   string `json:"user"`
	Action string `json:"action"`
	Topic  string `json:"topic"`
}

func (r *Rights) hookKey(a Action, topic string) hookKey {
	return r.policy.aclHook.key(r.names.text[clientName], r.names.text[userName], a.String(), topic)
}

// Await asks the hook, and calls done once, always from another goroutine, when
// Check no longer says Pending. If Check says Unavailable it first waits until
// the failure is forgotten, so a caller that loops does not spin. The answer can
// expire before the caller reads it; Check then says Pending again.
func (r *Rights) Await(a Action, topic string, done func()) {
	if r == nil {
		go done()
		return
	}
	topic = strings.Clone(topic)
	if !r.policy.tasks.start(func() { r.await(a, topic, done) }) {
		time.AfterFunc(failureMemory, done)
	}
}

func (r *Rights) await(a Action, topic string, done func()) {
	hook := r.policy.aclHook
	if hook == nil || r.CheckFile(a, topic) == Deny {
		done()
		return
	}
	key := r.hookKey(a, topic)
	if known, ok := hook.cached(key); ok && verdictOf(known.reason) == Unavailable {
		r.policy.tasks.sleep(time.Until(known.until))
	}
	question := aclQuestion{Client: r.names.text[clientName], User: r.names.text[userName], Action: a.String(), Topic: topic}
	hook.ask(question.Client, key, encodeQuestion(question), func(packet.Reason) { done() })
}
