package cluster

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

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
