package routing

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/broker/tagtable"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

const sharedFilter = "$share/g/a/#"

// A world is an index, and the one who publishes to it.
type world struct {
	t         *testing.T
	index     Index[*client]
	strategy  Strategy
	publisher *tagtable.Row
}

func newWorld(t *testing.T) *world { return &world{t: t, strategy: RoundRobin} }

func (w *world) region(name string) tag.Set {
	set, err := tag.NewSet(map[string][]string{"region": {name}})
	if err != nil {
		w.t.Fatal(err)
	}
	return set
}

func (w *world) publishFrom(region string) {
	var table tagtable.Table
	table.Apply(tagtable.EditOf("publisher", w.region(region)))
	w.publisher = table.Row("publisher")
}

func (w *world) ask(c *client, asked session.Subscription) *Subscription[*client] {
	s, err := Parse(c, asked, 8)
	if err != nil {
		w.t.Fatal(err)
	}
	if s.Shared() {
		w.index.ListShared(s, true, w.strategy)
	} else {
		w.index.List(s, Stance{})
	}
	return s
}

func (w *world) subscribe(c *client, filter string) *Subscription[*client] {
	return w.ask(c, session.Subscription{Filter: filter, Options: packet.Options{QoS: 1}})
}

func (w *world) route() *Route[*client] {
	r := new(Route[*client])
	r.LookUp(&w.index, "publisher", w.publisher, "a/b", true)
	return r
}

func (w *world) expect(want ...string) {
	w.t.Helper()
	var got []string
	for target := range w.route().Receivers(&message.Message{Topic: "a/b"}) {
		got = append(got, target.Client.id)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		w.t.Errorf("the receivers are %q, want %q", got, want)
	}
}

// deal counts how many of six messages each member of the only group gets.
func (w *world) deal(want map[string]int) {
	w.t.Helper()
	got := map[string]int{}
	for range 6 {
		if s := w.route().Pools[0].Next(&message.Message{Topic: "a/b"}); s != nil {
			got[s.Client.id]++
		}
	}
	if !maps.Equal(got, want) {
		w.t.Errorf("the members got %v, want %v", got, want)
	}
}

func TestParseTakesAFilterApart(t *testing.T) {
	for _, c := range []struct {
		filter, property, pattern, keys string
		shared, request                 bool
	}{
		{filter: "a/+", pattern: "a/+"},
		{filter: "a", property: "line", pattern: "a", keys: "line"},
		{filter: "$tag/region/a", property: "line", pattern: "a", keys: "region"},
		{filter: "$share/g/a", property: "line", pattern: "a", shared: true},
		{filter: "$share/g/$tag/line,region/#", pattern: "#", keys: "line,region", shared: true},
		{filter: "$heir/standby", request: true},
		{filter: "$heir/tags/region", keys: "region", request: true},
	} {
		s, err := Parse(new(client), session.Subscription{Filter: c.filter, TagKeys: c.property}, 3)
		if err != nil || s.Pattern != c.pattern || strings.Join(s.Keys, ",") != c.keys || s.Shared() != c.shared || (s.Request != nil) != c.request {
			t.Errorf("%+v gave %+v, %v", c, s, err)
		}
	}
}

func TestParseRefusesMalformedFilters(t *testing.T) {
	for _, filter := range []string{
		"", "a/#/b", "a+", "a/b/c/d", "$share/g", "$share//a", "$tag/region", "$tag/k/$share/g/a",
		"$share/g/$heir/standby", "$tag/k/$heir/standby", "$heir/unknown", "$heir/tags/",
	} {
		if _, err := Parse(new(client), session.Subscription{Filter: filter}, 3); err == nil {
			t.Errorf("%q was accepted", filter)
		}
	}
}

func TestOverlappingFiltersMergeIntoOneTarget(t *testing.T) {
	for _, clients := range []int{1, fewTargets + 2, maxKeptIDs + 2} {
		w := newWorld(t)
		for i := range clients {
			c := &client{id: fmt.Sprint(i)}
			w.ask(c, session.Subscription{Filter: "a/#", ID: 1, Options: packet.Options{RetainAsPublished: true}})
			w.ask(c, session.Subscription{Filter: "a/+", ID: 2, Options: packet.Options{QoS: 2}})
			w.ask(c, session.Subscription{Filter: "other", ID: 3})
			w.subscribe(c, "a/b")
		}
		var r Route[*client]
		for range 2 {
			if r.LookUp(&w.index, "publisher", nil, "a/b", false); len(r.Targets) != clients {
				t.Fatalf("%d clients made %d targets", clients, len(r.Targets))
			}
			for _, got := range r.Targets {
				if ids := slices.Sorted(slices.Values(got.Via.IDs())); got.QoS != 2 || !got.KeepRetain || !slices.Equal(ids, []uint32{1, 2}) {
					t.Fatalf("the target is %+v with ids %v", got, ids)
				}
			}
		}
	}
}

func TestNoLocalKeepsOutOnlyThePublisher(t *testing.T) {
	w, publisher := newWorld(t), &client{id: "publisher"}
	for _, c := range []*client{publisher, {id: "other"}} {
		w.ask(c, session.Subscription{Filter: "a/b", Options: packet.Options{NoLocal: true}})
	}
	w.expect("other")
	w.subscribe(publisher, "a/#")
	w.expect("other", "publisher")
}

func TestTaggedFiltersGetOnlyMatchingPublishers(t *testing.T) {
	for _, filter := range []string{"$tag/region/a/#", "$share/g/$tag/region/a/#"} {
		w := newWorld(t)
		for _, id := range []string{"north", "south"} {
			w.subscribe(&client{id: id, tags: w.region(id)}, filter)
		}
		w.expect()
		for region, want := range map[string][]string{"north": {"north"}, "south": {"south"}, "west": nil} {
			w.publishFrom(region)
			w.expect(want...)
			if r := w.route(); !r.Tagged || r.Reached != (want != nil) {
				t.Errorf("%s from %s: tagged %v, reached %v", filter, region, r.Tagged, r.Reached)
			}
		}
	}
}

func TestAStanceGovernsPlainFilters(t *testing.T) {
	w := newWorld(t)
	s := w.subscribe(&client{id: "c", tags: w.region("north")}, "a/b")
	w.index.List(s, Stance{Standby: true})
	w.expect()
	w.index.List(s, Stance{})
	w.expect("c")
	w.index.List(s, Stance{Keys: tag.Keys{"region"}})
	w.expect()
	w.publishFrom("north")
	w.expect("c")
}

func TestTheNewerSessionOfAClientIDWins(t *testing.T) {
	older, newer := &client{id: "c", age: 1, replaced: true}, &client{id: "c"}
	for _, order := range [][]*client{{older, newer}, {newer, older}} {
		w := newWorld(t)
		for _, c := range order {
			w.subscribe(c, "a/b")
		}
		if got := w.route().Targets; len(got) != 1 || got[0].Client != newer {
			t.Errorf("the targets are %+v", got)
		}
	}
}

func TestAGroupDealsByItsStrategy(t *testing.T) {
	for strategy, want := range map[Strategy]map[string]int{
		RoundRobin:    {"busy": 2, "x": 2, "y": 2},
		LeastInFlight: {"x": 3, "y": 3},
	} {
		w := &world{t: t, strategy: strategy}
		for _, c := range []*client{{id: "busy", load: 5}, {id: "x", load: 1}, {id: "y", load: 1}} {
			w.subscribe(c, sharedFilter)
		}
		w.deal(want)
	}
}

func TestAStickyKeyMovesOnlyWhenItsMemberLeaves(t *testing.T) {
	for strategy, build := range map[Strategy]func(key, noise string) *message.Message{
		StickyPublisher: func(key, noise string) *message.Message { return &message.Message{Publisher: key, Topic: noise} },
		StickyTopic:     func(key, noise string) *message.Message { return &message.Message{Publisher: noise, Topic: key} },
	} {
		w := &world{t: t, strategy: strategy}
		leaver := w.subscribe(&client{id: "x"}, sharedFilter)
		w.subscribe(&client{id: "y"}, sharedFilter)
		w.subscribe(&client{id: "z"}, sharedFilter)
		before, used := map[string]*Subscription[*client]{}, map[string]bool{}
		for i := range 60 {
			key := fmt.Sprint(i)
			before[key] = w.route().Pools[0].Next(build(key, "one"))
			used[before[key].Client.id] = true
		}
		if len(used) != 3 {
			t.Errorf("%s used only %v", strategy, used)
		}
		w.index.Remove(leaver)
		for key, was := range before {
			if now := w.route().Pools[0].Next(build(key, "two")); (now != was) != (was == leaver) {
				t.Errorf("%s: key %s went from %s to %s", strategy, key, was.Client.id, now.Client.id)
			}
		}
	}
}

func TestOnlineMembersComeBeforeOfflineOnes(t *testing.T) {
	w := newWorld(t)
	x, y := w.subscribe(&client{id: "x"}, sharedFilter), w.subscribe(&client{id: "y"}, sharedFilter)
	w.index.ListShared(x, false, RoundRobin)
	w.deal(map[string]int{"y": 6})
	w.index.ListShared(y, false, RoundRobin)
	w.deal(map[string]int{"x": 3, "y": 3})
	if revived := w.index.ListShared(x, true, RoundRobin); len(revived) != 1 || revived[0] != y {
		t.Errorf("the first to return revived %v", revived)
	}
}

func TestDeniedMembersArePassedOver(t *testing.T) {
	for _, strategy := range []Strategy{RoundRobin, LeastInFlight, StickyPublisher, StickyTopic} {
		w := &world{t: t, strategy: strategy}
		w.subscribe(&client{id: "x", denied: true}, sharedFilter)
		w.deal(nil)
		w.subscribe(&client{id: "y", load: 9}, sharedFilter)
		w.deal(map[string]int{"y": 6})
	}
}

func TestReassignMovesAMessageOnlyWhereItIsSafe(t *testing.T) {
	for name, c := range map[string]struct {
		qos                             byte
		online, room, gone, moves, full bool
	}{
		"online with room":       {qos: 1, online: true, room: true, moves: true},
		"online and full":        {qos: 1, online: true, full: true},
		"online at QoS 0":        {online: true, room: true},
		"offline":                {qos: 1, room: true},
		"offline, from one gone": {qos: 1, gone: true, moves: true},
		"full, from one gone":    {online: true, gone: true, moves: true},
	} {
		w := newWorld(t)
		other := w.ask(&client{id: "other"}, session.Subscription{Filter: sharedFilter, Options: packet.Options{QoS: c.qos}})
		w.index.ListShared(other, c.online, RoundRobin)
		to, full := w.index.Group(sharedFilter).Reassign(Reassignment[*client]{
			Entry: &session.Entry{Message: &message.Message{Topic: "a/b"}, QoS: 1},
			From:  &client{id: "from"}, Gone: c.gone, HasRoom: func(*client) bool { return c.room },
		})
		if (to == other) != c.moves || full != c.full {
			t.Errorf("%s: moved %v, full %v", name, to != nil, full)
		}
	}
}

func TestRemoveLeavesAnEmptyIndex(t *testing.T) {
	w := newWorld(t)
	var all []*Subscription[*client]
	for _, filter := range []string{"a/#", "a/b", "$tag/region/a/#", sharedFilter, "$share/g/$tag/region/a/#"} {
		for _, id := range []string{"x", "y"} {
			all = append(all, w.subscribe(&client{id: id, tags: w.region("north")}, filter))
		}
	}
	w.index.List(all[0], Stance{Standby: true})
	for i, s := range all {
		w.index.Remove(s)
		w.index.Remove(s)
		if got, want := w.index.Count(), len(all)-i-1; got != want {
			t.Errorf("%d are left, want %d", got, want)
		}
	}
	if r := w.route(); len(r.filters) != 0 || len(w.index.groups) != 0 {
		t.Errorf("%d filters and %d groups are left", len(r.filters), len(w.index.groups))
	}
}

type lenient struct{}

func (lenient) StanceOf(*client) Stance              { return Stance{} }
func (lenient) JudgeTarget(Target[*client]) Decision { return Delivered("sent", "") }
func (lenient) JudgePassedOver(*client) Decision     { return Withheld("passed", "") }

func TestExplainAgreesWithLookUp(t *testing.T) {
	w := newWorld(t)
	w.publishFrom("north")
	w.subscribe(&client{id: "plain"}, "a/b")
	w.subscribe(&client{id: "plain", age: 1}, "a/#")
	w.subscribe(&client{id: "north", tags: w.region("north")}, "$tag/region/a/b")
	w.subscribe(&client{id: "south", tags: w.region("south")}, "$tag/region/a/b")
	w.ask(&client{id: "publisher"}, session.Subscription{Filter: "#", Options: packet.Options{NoLocal: true}})
	w.index.List(w.subscribe(&client{id: "spare"}, "a/b"), Stance{Standby: true})
	w.subscribe(&client{id: "member"}, sharedFilter)
	w.index.ListShared(w.subscribe(&client{id: "away"}, sharedFilter), false, RoundRobin)
	var got []string
	w.route().Explain(&message.Message{Topic: "a/b"}, lenient{}, func(_ *client, d Decision) { got = append(got, d.Client+" "+d.Code) })
	want := []string{"away passed", "member sent", "north sent", "plain replaced", "plain sent", "publisher no_local", "south tags", "spare standby"}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("the decisions are %q, want %q", got, want)
	}
	w.expect("member", "north", "plain")
}
