package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// A memoryFile is a ControlFile that outlives its node, as a data folder does.
type memoryFile struct {
	mutex   sync.Mutex
	data    []byte
	failure error
}

func (f *memoryFile) Read() ([]byte, error) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return f.data, nil
}

func (f *memoryFile) Write(data []byte) error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.failure == nil {
		f.data = data
	}
	return f.failure
}

// failWith makes every write fail, until it is called with nil.
func (f *memoryFile) failWith(failure error) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.failure = failure
}

// A setup is what a process is started with.
type setup struct {
	AgentOptions
	Channels []string
	Relay    func(ctx context.Context, topic string, payload []byte)
}

// named returns the setup of a node with a new folder, whose shard is its name's first letter.
func named(url, name string, lease time.Duration) setup {
	return setup{AgentOptions: AgentOptions{
		URL: url, Cluster: "test", Settings: metadata.Settings{Name: name, Group: "default", Lease: lease},
		File: &memoryFile{}, Home: uint32(name[0]),
	}}
}

// A testNode is a process: an Agent, and the Node of its own shard.
type testNode struct {
	*Node
	options setup
	t       testing.TB
	book    *logBook
}

func tryLaunch(t testing.TB, options setup) (*testNode, error) {
	book := &logBook{}
	options.Log = slog.New(slog.NewTextHandler(book, nil))
	options.Copies = []metadata.HeldCopy{{Shard: options.Home, Name: metadata.OwnCopy}}
	agent, err := StartAgent(options.AgentOptions)
	if err != nil {
		return nil, err
	}
	node, err := Start(Options{Agent: agent, Shard: options.Home, Channels: options.Channels, Relay: options.Relay, Log: options.Log})
	if err != nil {
		return nil, errors.Join(err, agent.Close(true))
	}
	agent.workers.Go(func() { reportSeen(agent) })
	n := &testNode{Node: node, options: options, t: t, book: book}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%s: %+v\n%+v\n%s", options.Name, n.View(), n.View().Log, book)
		}
		n.kill()
	})
	return n, nil
}

// reportSeen stands in for the host of replicas, without whose word the log starts no shard.
func reportSeen(agent *Agent) {
	_, _ = agent.Await(context.Background(), func(s *Status) bool {
		if s.Admitted {
			agent.Update(func(r *metadata.Report) { r.Seen = s.State.Index })
		}
		return s.Ended != nil
	})
}

// launch starts a node, and does not wait for it to join.
func launch(t testing.TB, options setup) *testNode {
	t.Helper()
	n, err := tryLaunch(t, options)
	check(t, err)
	return n
}

// launchAll founds a cluster, and returns once all its nodes vote and their shards are joining.
// Nodes that expect each other spend less time listening for a cluster than one that is alone.
func launchAll(t testing.TB, all ...setup) (nodes []*testNode) {
	t.Helper()
	for _, options := range all {
		options.Expect = len(all)
		nodes = append(nodes, launch(t, options))
	}
	for _, n := range nodes {
		n.await("to join", func(v View) bool { return v.Self.Incarnation != 0 && len(v.Log.Voters()) == len(all) })
	}
	return nodes
}

// bringUp has nodes come up in order, and returns once each has a lease and sees the others up.
func bringUp(nodes ...*testNode) {
	nodes[0].t.Helper()
	for _, n := range nodes {
		n.await("to join", func(v View) bool { return v.Self.Incarnation != 0 })
		n.Up()
		n.await("to be up", func(v View) bool { return v.Self.State == Up && time.Now().Before(v.LeaseEnds) })
	}
	for _, n := range nodes {
		for _, other := range nodes {
			n.sees(other, Up)
		}
	}
}

func start(t testing.TB, options setup) *testNode {
	t.Helper()
	n := launch(t, options)
	bringUp(n)
	return n
}

func startAll(t testing.TB, all ...setup) []*testNode {
	t.Helper()
	nodes := launchAll(t, all...)
	bringUp(nodes...)
	return nodes
}

// pair returns nodes a and b once each sees the other up.
func pair(t testing.TB, urlA, urlB string, lease time.Duration) (a, b *testNode) {
	t.Helper()
	nodes := startAll(t, named(urlA, "a", lease), named(urlB, "b", lease))
	return nodes[0], nodes[1]
}

func refused(t *testing.T, options setup, reason string) error {
	t.Helper()
	n, err := tryLaunch(t, options)
	if err == nil {
		err = n.await("to be refused", func(v View) bool { return v.Expelled != nil || v.Self.Incarnation != 0 }).Expelled
		n.Close()
	}
	if !errors.Is(err, ErrRefused) || !strings.Contains(err.Error(), reason) {
		t.Fatalf("got %v, want a refusal with %q", err, reason)
	}
	return err
}

// Close stops the process in good order.
func (n *testNode) Close() {
	n.t.Helper()
	n.Node.Close()
	check(n.t, n.agent.Close(true))
}

// kill stops the process without a word to Redis or its disk.
func (n *testNode) kill() {
	n.halt()
	n.agent.stop()
	n.agent.carrier.redis.Close()
	n.agent.workers.Wait()
	n.Node.Close()
}

func (n *testNode) drain() { n.agent.Update(func(r *metadata.Report) { r.Settings.Draining = true }) }

func (n *testNode) await(what string, condition func(View) bool) View {
	n.t.Helper()
	var view View
	eventually(n.t, n.options.Name+" "+what, func() bool { view = n.View(); return condition(view) })
	return view
}

// sees waits until the node has the other's incarnation in a state.
func (n *testNode) sees(other *testNode, state State) {
	n.t.Helper()
	want := other.View().Self.Record
	want.State = state
	n.await(fmt.Sprintf("to see %+v", want), func(v View) bool { return memberIn(v, want.Shard).Record == want })
}

// tells waits for a change in the node's report to reach another, through the control log.
func (n *testNode) tells(other *testNode) {
	n.t.Helper()
	var capacity int64
	n.agent.Update(func(r *metadata.Report) { r.Settings.Capacity++; capacity = r.Settings.Capacity })
	other.await("to hear of a change", func(v View) bool { return memberIn(v, n.options.Home).Notice.Capacity == capacity })
}

// renews waits for a lease that is asked for after the call.
func (n *testNode) renews() {
	n.t.Helper()
	bound := time.Now().Add(n.options.Lease)
	n.await("to renew its lease", func(v View) bool { return v.LeaseEnds.After(bound) })
}

func (n *testNode) healthy() View {
	n.t.Helper()
	return n.await("to be healthy", func(v View) bool { return v.Problem == nil && time.Now().Before(v.LeaseEnds) })
}

func (n *testNode) reports(cause error) {
	n.t.Helper()
	n.await(fmt.Sprintf("to report %q", cause), func(v View) bool { return errors.Is(v.Problem, cause) })
}

// backsUp has the log list the node as an in-sync backup of an owner, which must still be joining.
func (n *testNode) backsUp(owner *testNode) {
	n.t.Helper()
	status, held := n.agent.Status(), metadata.HeldCopy{Shard: owner.options.Home, Name: "copy"}
	n.agent.Update(func(r *metadata.Report) { r.Copies = append(slices.Clip(r.Copies), held) })
	owner.Report(func(r *metadata.ShardReport) {
		r.InSync, r.Version = []metadata.Copy{{CopyID: metadata.CopyID{Node: status.ID, Name: held.Name}, Run: status.Run}}, 1
	})
	owner.await("to have a backup", func(v View) bool { return len(v.Self.Backups) == 1 })
}

// takesOver waits for the log to give the node an owner's shard, and runs that.
func (n *testNode) takesOver(owner *testNode) *testNode {
	n.t.Helper()
	shard := owner.options.Home
	view := n.await("to be given the shard", func(v View) bool { return memberIn(v, shard).Promoted() })
	node, err := Start(Options{Agent: n.agent, Shard: shard, Promotion: view.Log.Shard(shard)})
	check(n.t, err)
	n.t.Cleanup(node.Close)
	promoted := &testNode{Node: node, options: owner.options, t: n.t, book: n.book}
	bringUp(promoted)
	return promoted
}

func (n *testNode) streamTo(other *testNode) io.ReadWriteCloser { return n.StreamTo(other.View().Self) }

func memberIn(v View, shard uint32) Member {
	member, _ := v.Member(shard)
	return member
}
