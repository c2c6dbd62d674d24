package routing

import (
	"slices"

	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A Decision is what would come of a message for one subscription.
type Decision struct {
	Client, Filter string
	Delivered      bool
	Code, Reason   string
	Successor      string
}

// Withheld is the decision against.
func Withheld(code, reason string) Decision { return Decision{Code: code, Reason: reason} }

// Delivered is the decision in favour.
func Delivered(code, reason string) Decision {
	return Decision{Delivered: true, Code: code, Reason: reason}
}

// Denied is the decision of the ACL.
func Denied() Decision { return Withheld("denied", "the ACL does not let the client read the topic") }

// A Judge knows what routing does not about a message that is being explained.
type Judge[C Client[C]] interface {
	StanceOf(C) Stance
	// JudgeTarget decides for a session to which routing gives the message, and JudgePassedOver
	// for a member of a group that has not been chosen.
	JudgeTarget(Target[C]) Decision
	JudgePassedOver(C) Decision
}

// Explain decides for every subscription of the filters that the route has matched.
func (r *Route[C]) Explain(m *message.Message, judge Judge[C], each func(C, Decision)) {
	decide := func(list members[C], rest func(*Subscription[C]) Decision) {
		for _, s := range list {
			d := rest(s)
			d.Client, d.Filter = s.Client.ID(), s.Filter
			each(s.Client, d)
		}
	}
	plain := func(s *Subscription[C]) Decision { return r.judgePlain(s, judge) }
	for _, f := range r.filters {
		if decide(f.plain, plain); f.rare == nil {
			continue
		}
		decide(f.rare.tagged, plain)
		decide(f.rare.standby, func(*Subscription[C]) Decision {
			return Withheld("standby", "the client is a standby: it gets only what it inherits")
		})
		for _, g := range f.rare.groups {
			var chosen *Subscription[C]
			if i := slices.IndexFunc(r.Pools, func(p Pool[C]) bool { return p.group == g }); i >= 0 {
				chosen = r.Pools[i].Peek(m)
			}
			member := func(s *Subscription[C]) Decision { return r.judgeMember(s, chosen, judge) }
			decide(g.online, member)
			decide(g.offline, member)
		}
	}
	r.byID = nil
}

// TargetOf returns a matching subscription's, folded together with its session's other filters.
func (r *Route[C]) TargetOf(s *Subscription[C]) Target[C] {
	defer func() { r.byID = nil }()
	if i := r.find(s.Client.ID()); !s.Shared() && i >= 0 && r.Targets[i].Client == s.Client {
		return r.Targets[i]
	}
	return s.Target(r.Topic)
}

// mismatch says why tags keep the message from a subscription, if they do.
func (r *Route[C]) mismatch(s *Subscription[C], judge Judge[C]) string {
	if s.posted == nil {
		return ""
	}
	return tag.Mismatch(s.KeysUnder(judge.StanceOf(s.Client)), s.Client.Tags(), r.Tags.Set())
}

func (r *Route[C]) judgePlain(s *Subscription[C], judge Judge[C]) Decision {
	if s.Refuses(r.Publisher) {
		return Withheld("no_local", "the subscription has No Local, and the client is the publisher")
	}
	if why := r.mismatch(s, judge); why != "" {
		return Withheld("tags", why)
	}
	t := r.Targets[r.find(s.Client.ID())]
	if t.Client != s.Client {
		return Withheld("replaced", "this is an old session of the client, whose new one gets the message")
	}
	return judge.JudgeTarget(t)
}

func (r *Route[C]) judgeMember(s, chosen *Subscription[C], judge Judge[C]) Decision {
	if why := r.mismatch(s, judge); why != "" {
		return Withheld("tags", why)
	}
	if s == chosen {
		return judge.JudgeTarget(s.Target(r.Topic))
	}
	return judge.JudgePassedOver(s.Client)
}
