package cluster

import (
	"bytes"
	"errors"
	"io"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

func TestKindsOfStreamAreApartAndEndTogether(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, b := pair(t, redis.URL(), redis.URL(), longLease)
	memberA, memberB := a.View().Self, b.View().Self
	toB, fromB := a.ReplicationTo(memberB), a.ReplicationFrom(memberB)

	stalled, done := bytes.Repeat(noise(), 5), make(chan error, 1)
	go func() { _, err := toB.Write(stalled); done <- err }()
	eventually(t, "the window to fill", func() bool { return b.Stats().BytesReceived == windowBytes })
	send(t, b.ReplicationTo(memberA), []byte("commits of b"))
	send(t, b.ReplicationFrom(memberA), []byte("stored at b"))
	send(t, fromB, []byte("stored at a"))
	startDuplex(t, a, b).finish()
	expect(t, fromB, []byte("commits of b"))
	expect(t, toB, []byte("stored at b"))
	expect(t, b.ReplicationTo(memberA), []byte("stored at a"))
	expect(t, b.ReplicationFrom(memberA), stalled)
	check(t, <-done)

	send(t, b.ReplicationTo(memberA), noise())
	b.Close()
	if got, err := io.ReadAll(fromB); err != nil || !bytes.Equal(got, noise()) {
		t.Fatalf("read %d bytes of the last words: %v", len(got), err)
	}
	if _, err := toB.Write([]byte("x")); !errors.Is(err, ErrPeerDown) {
		t.Errorf("replicating to a peer that is down: %v", err)
	}
}
