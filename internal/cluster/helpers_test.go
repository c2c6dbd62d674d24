package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const (
	patience = 30 * time.Second
	// shortLease is for nodes whose leases are meant to end, and longLease for the
	// others: whatever they learn within patience, a notification has told them.
	shortLease = 600 * time.Millisecond
	longLease  = 6 * time.Minute
	// usualLease is for nodes that must renew, but never be declared down.
	usualLease = 3 * time.Second
)

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A logBook is a node's log, which a failing test shows.
type logBook struct {
	mutex sync.Mutex
	text  strings.Builder
}

func (l *logBook) Write(line []byte) (int, error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.text.Write(line)
}

func (l *logBook) String() string {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.text.String()
}

type testNode struct {
	*Node
	t    testing.TB
	book *logBook
}

// named returns the options of a node whose shard is its name's first letter.
func named(url, name string, lease time.Duration) Options {
	return Options{URL: url, Cluster: "test", Name: name, Group: "default", Shard: uint32(name[0]), Lease: lease}
}

// launch starts a node, and does not wait for it to join.
func launch(t testing.TB, options Options) *testNode {
	t.Helper()
	book := &logBook{}
	options.Log = slog.New(slog.NewTextHandler(book, nil))
	n, err := Start(options)
	check(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%s: %+v\n%s", options.Name, n.View(), book)
		}
		n.halt()
		n.Close()
	})
	return &testNode{Node: n, t: t, book: book}
}

func start(t testing.TB, options Options) *testNode {
	t.Helper()
	n := launch(t, options)
	n.Up()
	n.await("to be up", func(v View) bool { return v.Self.State == Up })
	return n
}

// pair returns nodes a and b once each sees the other up.
func pair(t testing.TB, urlA, urlB string, lease time.Duration) (a, b *testNode) {
	t.Helper()
	a, b = start(t, named(urlA, "a", lease)), start(t, named(urlB, "b", lease))
	a.sees(b, Up)
	b.sees(a, Up)
	return a, b
}

func refused(t *testing.T, options Options, reason string) error {
	t.Helper()
	n, err := Start(options)
	if err == nil {
		defer n.Close()
		t.Fatalf("%s was not refused: %+v", options.Name, n.View())
	}
	if !errors.Is(err, ErrRefused) || !strings.Contains(err.Error(), reason) {
		t.Fatalf("got %q, want a refusal with %q", err, reason)
	}
	return err
}

// kill stops a node without a word to Redis.
func (n *testNode) kill() {
	n.halt()
	n.Close()
}

func (n *testNode) await(what string, condition func(View) bool) View {
	n.t.Helper()
	var view View
	eventually(n.t, n.options.Name+" "+what, func() bool { view = n.View(); return condition(view) })
	return view
}

// sees waits until the node has the other's incarnation in a state.
func (n *testNode) sees(other *testNode, state State) {
	n.t.Helper()
	want := other.View().Self
	want.State = state
	n.await(fmt.Sprintf("to see %+v", want), func(v View) bool { return memberIn(v, want.Shard).StoredAs(want) })
}

func (n *testNode) healthy() View {
	n.t.Helper()
	return n.await("to be healthy", func(v View) bool { return v.Problem == nil && time.Now().Before(v.LeaseEnds) })
}

func (n *testNode) reports(cause error) {
	n.t.Helper()
	n.await(fmt.Sprintf("to report %q", cause), func(v View) bool { return errors.Is(v.Problem, cause) })
}

func (n *testNode) streamTo(other *testNode) io.ReadWriteCloser { return n.StreamTo(other.View().Self) }

func memberIn(v View, shard uint32) Member {
	for _, member := range v.Members {
		if member.Shard == shard {
			return member
		}
	}
	return Member{}
}

// noise is repeated in a flow. Its length is prime, so no slip goes unseen.
var noise = sync.OnceValue(func() []byte {
	data := make([]byte, 1_000_003)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
})

// A flow writes to a stream until it is finished, and checks each byte at the other end.
type flow struct {
	t             testing.TB
	written, read atomic.Int64
	stop, stopped atomic.Bool
	failure       atomic.Pointer[error]
}

func startFlow(t testing.TB, from, to *testNode) *flow {
	f := &flow{t: t}
	go f.write(from.streamTo(to))
	go f.verify(to.streamTo(from))
	return f
}

func (f *flow) write(stream io.Writer) {
	defer f.stopped.Store(true)
	sizes := rand.New(rand.NewPCG(1, 2))
	for !f.stop.Load() {
		rest := noise()[f.written.Load()%int64(len(noise())):]
		count, err := stream.Write(rest[:min(len(rest), 1+sizes.IntN(16<<10))])
		if f.written.Add(int64(count)); err != nil {
			f.failure.CompareAndSwap(nil, &err)
			return
		}
		// Paced, to leave the other tests some processor time.
		time.Sleep(time.Millisecond)
	}
}

func (f *flow) verify(stream io.Reader) {
	buffer := make([]byte, 64<<10)
	for {
		want := noise()[f.read.Load()%int64(len(noise())):]
		count, err := stream.Read(buffer[:min(len(buffer), len(want))])
		if err == nil && !bytes.Equal(buffer[:count], want[:count]) {
			err = fmt.Errorf("wrong bytes after %d", f.read.Load())
		}
		if err != nil {
			f.failure.CompareAndSwap(nil, &err)
			return
		}
		f.read.Add(int64(count))
	}
}

func (f *flow) reach(position int64) {
	f.t.Helper()
	eventually(f.t, "the bytes to arrive", func() bool {
		if err := f.failure.Load(); err != nil {
			f.t.Fatal(*err)
		}
		return f.read.Load() >= position
	})
}

// advance waits for bytes that are yet to be written.
func (f *flow) advance() {
	f.t.Helper()
	f.reach(f.written.Load() + 64<<10)
}

func (f *flow) finish() {
	f.t.Helper()
	f.stop.Store(true)
	eventually(f.t, "the writer to stop", f.stopped.Load)
	if f.reach(f.written.Load()); f.read.Load() != f.written.Load() {
		f.t.Fatalf("read %d of %d bytes", f.read.Load(), f.written.Load())
	}
}

// duplex is a flow in each direction.
type duplex [2]*flow

func startDuplex(t testing.TB, a, b *testNode) duplex {
	d := duplex{startFlow(t, a, b), startFlow(t, b, a)}
	d.advance()
	return d
}

func (d duplex) advance() { d[0].t.Helper(); d[0].advance(); d[1].advance() }
func (d duplex) finish()  { d[0].t.Helper(); d[0].finish(); d[1].finish() }
