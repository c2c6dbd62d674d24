package succession

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A world stands in for the broker: it turns the lines of a script into calls
// on a registry, and carries out the actions that come back.
//
//	connect ID [as USER] FILTER…   a new session, with its $heir/ filters
//	subscribe ID FILTER…
//	withdraw ID offer|declaration
//	fail ID, leave ID              the connection is lost, or ends with a goodbye
//	resume ID [as USER]
//	end ID                         MQTT ends the offline session
//	stage ID STAGE                 of its return: absent, unsubscribed, subscribed or left
//	wait DURATION
//	suspend, restart               of the broker
//	hand-over ID, release ID       by an operator
//	across-users on|off
//	candidates ID [VENDOR], covers ID, waiting
type world struct {
	t            testing.TB
	registry     *Registry
	now          message.Time
	lastKey      uint64
	participants []*Participant          // oldest first
	current      map[string]*Participant // each client's newest session
	// observe, if set, sees every action.
	observe func(Action)
	output  strings.Builder
}

const restartPatience = 30 * time.Second

func newWorld(t testing.TB) *world {
	return &world{t: t, registry: NewRegistry(0), now: 1, current: make(map[string]*Participant)}
}

func (w *world) say(format string, args ...any) { fmt.Fprintf(&w.output, format+"\n", args...) }

func nameOf(p *Participant) string {
	if p.ReplacedAt != 0 {
		return "old " + p.ID
	}
	return p.ID
}

func (w *world) run(line string) {
	words := strings.Fields(line)
	switch verb, args := words[0], words[1:]; verb {
	case "wait":
		duration, err := time.ParseDuration(args[0])
		if err != nil {
			w.t.Fatal(err)
		}
		w.wait(duration)
	case "restart":
		w.restart()
	case "suspend":
		w.registry.Suspend()
	case "across-users":
		w.registry.OpenAcrossUsers(args[0] == "on")
	case "waiting":
		w.say("%d waiting", w.registry.Waiting())
	case "stage":
		stage := slices.Index([]string{"absent", "unsubscribed", "subscribed", "left"}, args[1])
		for _, old := range w.registry.Overlapping(args[0]) {
			w.registry.Returned(old, Return(stage), w.now)
		}
	case "connect":
		user, filters := cutUser(args[1:])
		w.subscribe(w.connect(args[0], user), filters)
	default:
		p := w.current[args[0]]
		if p == nil {
			w.t.Fatalf("%s: there is no such session", line)
		}
		w.runOn(p, verb, args[1:])
	}
	w.apply()
}

func (w *world) runOn(p *Participant, verb string, args []string) {
	switch r := w.registry; verb {
	case "subscribe":
		w.subscribe(p, args)
	case "withdraw":
		if args[0] == "offer" {
			r.SetOffer(p, nil)
		} else {
			r.Declare(p, nil)
		}
	case "fail", "leave":
		r.Disconnected(p, verb == "fail", w.now)
	case "resume":
		user, _ := cutUser(args)
		r.Connected(p, cmp.Or(user, p.User))
	case "end":
		w.end(p)
	case "hand-over":
		if err := r.HandOver(p); err != nil {
			w.say("refused: %v", err)
		}
	case "release":
		r.Release(p)
	case "candidates":
		listed := fmt.Sprint(r.Candidates(p.ID, p.User, strings.Join(args, "")))
		w.say("candidates: %s", strings.ReplaceAll(strings.Join(strings.Fields(listed), " "), " }", "}"))
	case "covers":
		w.say("covers: %v", r.TakeCovers(p))
	default:
		w.t.Fatalf("%q is not a command", verb)
	}
}

func cutUser(args []string) (user string, rest []string) {
	if len(args) >= 2 && args[0] == "as" {
		return args[1], args[2:]
	}
	return "", args
}

func (w *world) connect(id, user string) *Participant {
	if old := w.current[id]; old != nil {
		if old.Phase == Present {
			w.registry.Disconnected(old, true, w.now)
		}
		if w.end(old); w.current[id] == old {
			w.registry.Replaced(old, w.now)
		}
	}
	w.lastKey++
	p := w.registry.Add(w.lastKey, 0, id, user, Standing{Phase: Present})
	w.participants, w.current[id] = append(w.participants, p), p
	return p
}

func (w *world) subscribe(p *Participant, filters []string) {
	for _, filter := range filters {
		switch request, err := Parse(Prefix + filter); {
		case err != nil:
			w.t.Fatalf("%s: %v", filter, err)
		case request.Kind == KindOffer:
			w.registry.SetOffer(p, request.Offer)
		default:
			w.registry.Declare(p, request.Declaration)
		}
	}
}

func (w *world) end(p *Participant) {
	if !p.Outlives() {
		w.remove(p)
	} else if p.EndedAt == 0 {
		w.registry.Ended(p, w.now)
	}
}

func (w *world) remove(p *Participant) {
	w.participants = without(w.participants, p)
	if w.current[p.ID] == p {
		delete(w.current, p.ID)
	}
	w.registry.Remove(p)
}

// wait ticks a participant only when its deadline says so, as the broker does.
func (w *world) wait(duration time.Duration) {
	for until := w.now.Add(duration); ; {
		var next *Participant
		for _, p := range w.participants {
			if p.Deadline().Passed(until) && (next == nil || p.Deadline() < next.Deadline()) {
				next = p
			}
		}
		if next == nil {
			w.now = until
			return
		}
		w.now = max(w.now, next.Deadline())
		w.registry.Tick(next, w.now)
		w.apply()
	}
}

// restart keeps only what is stored.
func (w *world) restart() {
	before := w.registry
	w.registry = NewRegistry(before.LastTerm())
	w.registry.OpenAcrossUsers(before.acrossUsers)
	for i, old := range w.participants {
		p := w.registry.Add(old.Key, 0, old.ID, old.User, old.Standing)
		p.Declaration, p.Offer = old.Declaration, old.Offer
		if w.participants[i] = p; w.current[p.ID] == old {
			w.current[p.ID] = p
		}
	}
	for _, p := range w.participants {
		w.registry.Interrupted(p, restartPatience, w.now)
	}
	for _, p := range slices.Clone(w.participants) {
		if p.EndedAt != 0 {
			w.end(p)
		}
	}
	w.wait(0)
}

func (w *world) apply() {
	for actions := w.registry.Actions(); len(actions) > 0; actions = w.registry.Actions() {
		for _, action := range actions {
			if w.observe != nil {
				w.observe(action)
			}
			switch action.Kind {
			case Lend:
				w.say("lend %s to %s, term %d", nameOf(action.Participant), action.Heir.ID, action.Term)
			case Recall:
				w.say("recall %s from %s, term %d", nameOf(action.Participant), action.Heir.ID, action.Term)
			case CloseFilters:
				w.say("close the filters of %s", nameOf(action.Participant))
			case Dissolve:
				w.say("dissolve %s", nameOf(action.Participant))
				w.remove(action.Participant)
			}
		}
	}
}
