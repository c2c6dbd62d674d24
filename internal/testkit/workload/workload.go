// Package workload tests the broker's guarantees from the outside. It owns the clients,
// which keep their half of MQTT's state while brokers die and start again under them, and
// the [History] that they record, in which what arrived is compared with what was
// acknowledged.
package workload

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A Workload is a random set of publishers and persistent subscribers.
type Workload struct {
	publishers  []*publisher
	sequencers  []*sequencer
	subscribers []*subscriber
	teams       []Team
	// mover is nil unless there are tags.
	mover *mover
	http  http.Client

	seed    uint64
	options Options

	recorder                recorder
	hops, visits, rivalries atomic.Int64

	mu     sync.Mutex
	faults []error
}

// Options vary a workload.
type Options struct {
	// CleanPublisher adds a publisher whose session ends with each connection.
	CleanPublisher bool
	// Successor adds a subscriber that only inherits, from a clean client that dies at once.
	Successor bool
	// Teams adds two clients that keep dying, each with a successor, and a shared group. With
	// API, an operator also keeps handing the two over.
	Teams bool
	// NoTakeover says that a node may be down with no replica promoted in its place.
	NoTakeover bool
	// Refusals says that a node may refuse a publish with 0x97, as one with too few copies does.
	// The publisher then gives that message up.
	Refusals bool
	// API adds two tagged subscribers, between which an operator keeps moving the publishers' tag,
	// and Web adds two web sequences. Each returns the base URLs of the nodes that are running, to any goroutine.
	API, Web func() []string
	// Pause comes before each message, so that a long run leaves the brokers some CPU time.
	// The other waits of the clients grow with it.
	Pause time.Duration
	// Patience is the longest that a client waits for a silent node before it tries
	// another, until that has happened several times in a row. Zero is for ever.
	Patience time.Duration
}

// New draws the clients, and all their later choices, from a seed.
func New(seed uint64) *Workload { return Options{}.New(seed) }

// New is [New] with options.
func (o Options) New(seed uint64) *Workload {
	w := &Workload{seed: seed, options: o}
	w.http.Transport = &http.Transport{MaxIdleConnsPerHost: 2 * requestsAtOnce}
	random := rand.New(rand.NewPCG(seed, 0))
	for i := range 2 + random.IntN(3) {
		w.publishers = append(w.publishers, &publisher{
			client: w.newClient(fmt.Sprint("publisher-", i), random), index: i, qos: byte(1 + i%2),
		})
	}
	if o.CleanPublisher {
		p := &publisher{client: w.newClient("clean-publisher", random), index: len(w.publishers), qos: byte(1 + random.IntN(2))}
		p.clean = true
		w.publishers = append(w.publishers, p)
	}
	if o.Web != nil {
		w.addSequencers()
	}
	for i := range 3 + random.IntN(2) {
		// One lets a backlog build up on disk.
		w.addSubscriber(fmt.Sprint("subscriber-", i), byte(1+(i+1)%2), random).absent = i == 2
	}
	if o.Successor { // At QoS 1, since a hand-over may repeat a message.
		s, covered := w.addSubscriber("successor", 1, random), w.newClient("covered", random)
		s.covered, covered.clean, covered.patient = &covered, true, true
		s.filters = append(s.filters, "$heir/standby")
	}
	if o.Teams {
		w.addSuccession("resuming", false, random)
		w.addSuccession("rebooting", true, random)
		w.addGroup(random)
	}
	if o.API != nil {
		w.addTagged(random)
	}
	return w
}

func (w *Workload) addSubscriber(id string, qos byte, random *rand.Rand) *subscriber {
	s := &subscriber{
		client: w.newClient(id, random), qos: qos, filters: []string{"load/#"},
		last: make([]uint32, w.sources(Team{})), received: make(map[uint16]bool),
	}
	w.subscribers = append(w.subscribers, s)
	return s
}

// sources counts the topics that a team, or a client without one, gets. The sequencers' are the last, and have no tags.
func (w *Workload) sources(t Team) int {
	if t.Bond == ByTag {
		return len(w.publishers)
	}
	return len(w.publishers) + len(w.sequencers)
}

func (w *Workload) fail(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	const enough = 10
	if len(w.faults) < enough {
		w.faults = append(w.faults, fmt.Errorf(format, args...))
	}
}

// Err lists the ways in which the promise has been found broken. The history is
// judged only by Finish and CheckSoFar.
func (w *Workload) Err() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return errors.Join(w.faults...)
}

// Acknowledged counts the messages that a broker has acknowledged.
func (w *Workload) Acknowledged() (count int) {
	for _, p := range w.publishers {
		count += int(p.acknowledged.Load())
	}
	for _, p := range w.sequencers {
		count += int(p.acknowledged.Load())
	}
	return count
}

// Hops counts the times that a client has resumed its session at another address.
func (w *Workload) Hops() int { return int(w.hops.Load()) }

// Stalled names the clients and teams that have had no message acknowledged or
// delivered since the history had so many events, though they have tried.
func (w *Workload) Stalled(since int) (ids []string) {
	served := make(map[string]bool)
	for _, event := range w.History()[since:] {
		if event.Kind == Acknowledged || event.Kind == Delivered {
			served[event.Visit.receiver()] = true
		}
	}
	for _, p := range w.publishers {
		if !served[p.id] {
			ids = append(ids, p.id)
		}
	}
	for _, p := range w.sequencers {
		if !served[p.id] {
			ids = append(ids, p.id)
		}
	}
	for _, s := range w.subscribers {
		if !served[s.id] && !s.absent && s.team == (Team{}) {
			ids = append(ids, s.id)
		}
	}
	for _, t := range w.teams {
		if !served[t.Name] {
			ids = append(ids, t.Name)
		}
	}
	return ids
}

// Subscribe makes the subscribers' sessions, on a broker that stays up meanwhile.
// They take its nodes in turn.
func (w *Workload) Subscribe(ctx context.Context, addresses ...string) {
	if w.mover != nil {
		w.mover.setUp(ctx)
	}
	for i, s := range w.subscribers {
		s.patient = true
		if err := s.subscribe(ctx, addresses[i%len(addresses)]); err != nil {
			w.fail("%s cannot subscribe: %w", s.id, err)
		}
	}
}

// CheckRetained compares a broker's retained messages with those acknowledged.
func (w *Workload) CheckRetained(ctx context.Context, address string) {
	retained, err := w.readRetained(ctx, address)
	if err != nil {
		w.fail("reading the retained messages: %w", err)
	}
	for _, p := range w.publishers {
		if want := p.retained.Load(); retained[p.index] < want {
			w.fail("%s: message %d is retained, though %d was acknowledged", p.id, retained[p.index], want)
		}
	}
}

// Start sends traffic, with clients coming and going, until stop is called. The
// broker may die at any point of it.
func (w *Workload) Start(ctx context.Context, address string) (stop func()) {
	return w.Roam(ctx, func() []string { return []string{address} })
}

// Roam is Start for a cluster. Each connection goes to any of the addresses that
// nodes, which must be safe for concurrent use, returns at that moment.
func (w *Workload) Roam(ctx context.Context, nodes func() []string) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { w.run(ctx, nodes, false, w.publishers, w.subscribers) })
	running.Go(func() { w.post(ctx, false) })
	if w.mover != nil {
		running.Go(func() { w.mover.run(ctx) })
	}
	for i, s := range w.subscribers {
		if w.options.API != nil && s.team.Bond == BySuccession && s.mortal {
			running.Go(func() { w.handOver(ctx, s, rand.New(rand.NewPCG(w.seed, uint64(i)))) })
		}
	}
	return func() {
		cancel()
		running.Wait()
		w.http.CloseIdleConnections()
	}
}

// Finish completes every exchange on a broker that stays up, and checks the
// history. Each subscriber must have had every message that was acknowledged.
func (w *Workload) Finish(ctx context.Context, addresses ...string) {
	nodes := func() []string { return addresses }
	w.run(ctx, nodes, true, w.publishers, nil)
	w.post(ctx, true)
	w.http.CloseIdleConnections()
	w.collect(ctx, nodes)
	if w.Err() != nil { // The clients have stopped short.
		w.CheckSoFar()
		return
	}
	for _, p := range w.publishers {
		if len(p.flights) > 0 {
			w.fail("%s has had no answer to message %d", p.id, p.flights[0].number)
		}
	}
	if ctx.Err() != nil {
		w.fail("the clients did not finish in time")
	}
	w.failFor(w.History().Check())
}

// collect has the subscribers take all that is left. A team's members cannot tell
// which of them gets the last message, so they stay until the history shows no loss.
func (w *Workload) collect(ctx context.Context, nodes func() []string) {
	var members, loners []*subscriber
	for _, s := range w.subscribers {
		if s.team != (Team{}) {
			members = append(members, s)
		} else {
			loners = append(loners, s)
		}
	}
	var teams sync.WaitGroup
	defer teams.Wait()
	staying, dismiss := context.WithCancel(ctx)
	defer dismiss()
	teams.Go(func() { w.run(staying, nodes, true, nil, members) })
	w.run(ctx, nodes, true, nil, loners)
	lost := func(v Violation) bool { return v.Breach == Lost }
	for len(members) > 0 && ctx.Err() == nil && w.Err() == nil && slices.ContainsFunc(w.History().Check(), lost) {
		time.Sleep(lossInterval)
	}
}

// lossInterval is long, since each look judges the whole history.
const lossInterval = 200 * time.Millisecond

// CheckSoFar makes Err tell of what the history shows already.
func (w *Workload) CheckSoFar() { w.failFor(w.History().CheckSoFar()) }

func (w *Workload) failFor(violations []Violation) {
	for _, violation := range violations {
		w.fail("%w", violation)
	}
}

// A client waits for retryWait, and up to longestRetry more, before it tries again.
const (
	retryWait    = 5 * time.Millisecond
	longestRetry = 200 * time.Millisecond
)

// rest waits for a random time, or until ctx ends.
func rest(ctx context.Context, random *rand.Rand, longest time.Duration) {
	select {
	case <-time.After(time.Duration(random.Int64N(int64(longest) + 1))):
	case <-ctx.Done():
	}
}

func (w *Workload) run(ctx context.Context, nodes func() []string, finishing bool, publishers []*publisher, subscribers []*subscriber) {
	var clients sync.WaitGroup
	keepVisiting := func(c *client, visit func(context.Context, string, bool) error) {
		c.patient = finishing
		clients.Go(func() {
			for ctx.Err() == nil && w.Err() == nil {
				err := errRefused
				if addresses := nodes(); len(addresses) > 0 {
					err = visit(ctx, c.choose(addresses), finishing)
				}
				if err == nil && finishing {
					return
				}
				if err != nil {
					time.Sleep(retryWait + min(10*w.options.Pause, longestRetry))
				}
			}
		})
	}
	for _, p := range publishers {
		keepVisiting(&p.client, p.visit)
	}
	for _, s := range subscribers {
		if finishing || !s.absent {
			keepVisiting(&s.client, s.visit)
		}
	}
	clients.Wait()
}

// retainEvery says which of a publisher's messages are retained.
const retainEvery = 7

// payloadOf follows from the publisher and the number, so that every byte can be
// checked. Some are large enough to be stored apart from their queues.
func payloadOf(publisher int, number uint32) []byte {
	random := rand.New(rand.NewPCG(uint64(publisher), uint64(number)))
	size := 8 + random.IntN(200)
	if random.IntN(20) == 0 {
		size = 3000 + random.IntN(30_000)
	}
	payload := make([]byte, size)
	for i := range payload {
		payload[i] = byte(i) + byte(number)
	}
	binary.BigEndian.PutUint32(payload, uint32(publisher))
	binary.BigEndian.PutUint32(payload[4:], number)
	return payload
}

func identify(payload []byte) (publisher int, number uint32) {
	if len(payload) < 8 {
		return 0, 0
	}
	return int(binary.BigEndian.Uint32(payload)), binary.BigEndian.Uint32(payload[4:])
}
