package memory

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/heirmq/heirmq/internal/mqtt/message"
)

const limit Limit = 512 << 20

var start = time.Unix(1_000_000, 0)

// A holder is a broker with as much as its test says.
type holder struct {
	lasting Lasting
	traffic int64
	clients []Client
	counted []Level
}

func (h *holder) CountMemory(c *Census, level Level) {
	h.counted = append(h.counted, level)
	for kind, bytes := range h.lasting {
		c.Lasting[kind] += bytes
	}
	c.Traffic += h.traffic
	for _, client := range h.clients {
		c.Offer(client)
	}
}

func (*holder) ResumeWork(Level) {}

func budgetWith(holders ...*holder) *Budget {
	b := NewBudget(limit, false)
	for _, h := range holders {
		b.Join(h)
	}
	b.tend(new(Census), new(Policy))
	return b
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v; want %v", what, got, want)
	}
}

func TestTheDefaultIsMostOfTheLesserMemory(t *testing.T) {
	none := func() (uint64, error) { return 0, memlimit.ErrNoLimit }
	expect(t, "in a container", mostOf(memlimit.Limit(1000<<20), memlimit.Limit(8000<<20)), 700<<20)
	expect(t, "in one that is larger than its machine", mostOf(memlimit.Limit(8000<<20), memlimit.Limit(1000<<20)), 700<<20)
	expect(t, "in none", mostOf(none, memlimit.Limit(1000<<20)), 700<<20)
	expect(t, "where nothing is known", mostOf(none, none), NoLimit)
}

func TestWorkWaitsForALateCensus(t *testing.T) {
	b := budgetWith(new(holder))
	<-b.wanted
	for len(b.wanted) == 0 {
		b.Grow(limit.StepBytes())
	}
	expect(t, "the level when a census is first wanted", b.Level(), Easy)
	b.Grow(limit.mark(Full))
	expect(t, "the level without one", b.Level(), Over)
	b.tend(new(Census), new(Policy))
	expect(t, "the level once it has found nothing", b.Level(), Easy)
}

func TestBrokersShareTheBudget(t *testing.T) {
	own, promoted := &holder{traffic: limit.part(31)}, &holder{traffic: limit.part(31)}
	b := budgetWith(own, promoted)
	expect(t, "with both", b.Level(), Slowing)
	b.Leave(promoted)
	b.tend(new(Census), new(Policy))
	expect(t, "with one", b.Level(), Easy)
	b.SetLimit(limit * 2 / 5)
	expect(t, "after a reload", b.Level() >= Stopped, true)
}

func TestAFloodOfLastingStateLeavesRoomForWhatIsMoreModest(t *testing.T) {
	b := budgetWith()
	for i, share := range []Share{ForRetained, ForLargeSession, ForDurableSession, ForDurableState, ForConnection} {
		if !b.Admits(share, 1<<20) {
			t.Fatalf("share %d has no room once those before it are full", i)
		}
		for b.Admits(share, 1000) {
			b.Change(share.kind, 1000)
		}
	}
	expect(t, "the level", b.Level(), Easy)
	expect(t, "no room for backlogs", b.OwedFull(false), false)
	expect(t, "room for a packet", b.NewLease(nil).Resize(16<<20, start), true)
}

func TestOtherStateLeavesRoomForSmallRetainedMessages(t *testing.T) {
	for _, share := range []Share{ForBacklog, ForDurableState} {
		b := budgetWith()
		for b.Change(Sessions, limit.part(10)); b.Admits(share, 1000); {
			b.Change(share.kind, 1000)
		}
		expect(t, "room for any", b.Admits(ForRetained, 1<<20), false)
		expect(t, "room for small ones", b.Admits(ForSmallRetained, 1<<20), true)
	}
}

func TestLastingStateOverTheBoundDoesNotStopTraffic(t *testing.T) {
	b := budgetWith(&holder{lasting: Lasting{Retained: 2 * int64(limit)}})
	expect(t, "the level", b.Level(), Easy)
	expect(t, "the bytes", b.Bytes(), 2*int64(limit))
	expect(t, "room for more", b.Admits(ForRetained, 1), false)
}

func TestNoNumberOfConsumersUsesUpTheAllowance(t *testing.T) {
	b := budgetWith()
	for range 10_000 {
		b.Change(Owed, b.OwedAllowance())
	}
	expect(t, "room for a session", b.Admits(ForDurableSession, 1<<20), true)
}

func TestACensusCountsEachMessageOnce(t *testing.T) {
	for _, most := range []int{0, 100, 5000, 200_000} {
		random := rand.New(rand.NewPCG(1, uint64(most)))
		var messages []*message.Message
		var want int64
		for want < 24<<20 {
			m := (&message.Message{Topic: "t", Payload: make([]byte, random.IntN(most+1))}).Keep(message.ID{})
			messages, want = append(messages, m), want+MessageBytes(m)
		}
		var c Census
		var parts [3]int64
		for range 2 { // the second knows how many hold each
			c.begin(limit)
			parts = [3]int64{}
			for i := range parts {
				for _, m := range messages {
					parts[i] += c.Hold(m)
				}
			}
		}
		for _, got := range []int64{c.Traffic, 3 * parts[0], 3 * parts[2]} {
			if got < want*85/100 || got > want*115/100 {
				t.Errorf("with payloads of up to %d bytes: counted %d of %d", most, got, want)
			}
		}
		held := c.Traffic
		for _, m := range messages {
			c.Owe(m)
		}
		expect(t, "traffic and owed, once all is owed too", [2]int64{c.Traffic, c.Lasting[Owed]}, [2]int64{0, held})
		runtime.KeepAlive(messages)
	}
}

type named struct {
	name   string
	closed *[]string
}

func (n named) CloseForMemory(int64) { *n.closed = append(*n.closed, n.name) }

func TestWhoIsClosed(t *testing.T) {
	client := func(name string, hundredths int64, stalled time.Duration) Client {
		return Client{Bytes: limit.part(hundredths), Stalled: stalled, Conn: named{name: name}}
	}
	type moment struct {
		after      time.Duration
		hundredths int64
		closed     string
	}
	for name, script := range map[string]struct {
		clients []Client
		moments []moment
	}{
		"nobody while there is room": {[]Client{client("a", 50, time.Hour)}, []moment{{0, 59, ""}, {time.Hour, 59, ""}}},
		"the stalled before a larger one that is behind": {
			[]Client{client("behind", 40, 0), client("small", 10, Patience), client("large", 20, Patience)}, []moment{{0, 70, "large small"}},
		},
		"no more than is needed":                  {[]Client{client("a", 10, Patience), client("b", 60, Patience)}, []moment{{0, 70, "b"}}},
		"all that are as large, and long stalled": {[]Client{client("a", 30, grace), client("b", 23, grace), client("c", 16, grace)}, []moment{{0, 69, "a b c"}}},
		"only the long stalled while slowing":     {[]Client{client("a", 30, Patience), client("b", 30, grace)}, []moment{{0, 61, "b"}}},
		"not one that holds next to nothing":      {[]Client{client("a", 69, 0), client("idle", 1, time.Hour)}, []moment{{0, 70, ""}}},
		"one that is behind, after some grace":    {[]Client{client("a", 30, 0), client("b", 40, 0)}, []moment{{0, 70, ""}, {grace, 70, "b"}}},
		"none that catches up now and then":       {[]Client{client("a", 70, 0)}, []moment{{0, 70, ""}, {grace / 2, 65, ""}, {grace, 70, ""}}},
	} {
		var p Policy
		for _, m := range script.moments {
			var closed []string
			for _, c := range p.Choose(limit, limit.part(m.hundredths), limit.part(m.hundredths), slices.Clone(script.clients), start.Add(m.after)) {
				closed = append(closed, c.Conn.(named).name)
			}
			expect(t, name, strings.Join(closed, " "), m.closed)
		}
	}
}

func TestPagingComesBeforeClosing(t *testing.T) {
	var closed []string
	h := &holder{traffic: limit.part(70), clients: []Client{{limit.part(70), time.Hour, named{"a", &closed}}}}
	b := budgetWith(h)
	expect(t, "closed by the first census", len(closed), 0)
	b.tend(new(Census), new(Policy))
	expect(t, "the level that the second pages at", h.counted[1], Holding)
	expect(t, "closed by it", len(closed), 1)
}

func TestLargeLeasesLeaveRoomAndIdleOnesAreTakenBack(t *testing.T) {
	const packetBytes = 16 << 20
	b := budgetWith()
	var leases []*Lease
	var evicted []int
	for i := 0; ; i++ {
		lease := b.NewLease(func() { evicted = append(evicted, i) })
		if !lease.Resize(packetBytes, start) {
			break
		}
		leases = append(leases, lease)
	}
	expect(t, "the level", b.Level(), Easy)
	smaller := b.NewLease(nil)
	expect(t, "room for a smaller one", smaller.Resize(1<<20, start), true)

	later := start.Add(largePatience)
	leases[0].Progress(progressBytes, later)
	leases[1].Progress(progressBytes-1, later)
	last := b.NewLease(nil)
	expect(t, "room once others have been idle", last.Resize(packetBytes, later), true)
	expect(t, "only the one that trickles is evicted", slices.Equal(evicted, []int{1}), true)
	expect(t, "it has ended", leases[1].Ended() && !leases[1].Resize(1, later), true)
	for _, lease := range append(leases, smaller, last) {
		lease.End()
	}
	expect(t, "the bytes at the end", b.Bytes(), 0)
}

func TestAPublisherPausesForWhatItAdds(t *testing.T) {
	expect(t, "with room", limit.Pause(Paging, 1<<30), 0)
	expect(t, "for little", limit.Pause(Holding, 1000), 0)
	expect(t, "while slowing", limit.Pause(Slowing, 8<<20), 250*time.Millisecond)
	expect(t, "while holding", limit.Pause(Holding, 8<<20), longestPause)

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	expect(t, "a wait with room", budgetWith().Await(ctx, 1<<30), nil)
	expect(t, "a wait with none ends", errors.Is(budgetWith(&holder{traffic: limit.mark(Stopped)}).Await(ctx, 0), context.Canceled), true)
}

func TestEachStepIsLoggedAtABoundedRate(t *testing.T) {
	var text strings.Builder
	var logged stepLog
	b, log := budgetWith(), slog.New(slog.NewTextHandler(&text, nil))
	for i := range 101 {
		b.Count(Refused, 1)
		logged.write(b, log, start.Add(logInterval*time.Duration(i)/100))
	}
	expect(t, "lines", strings.Count(text.String(), "\n"), 2)
	expect(t, "the second has the rest", strings.Contains(text.String(), "step=refused times=100 "), true)
}
