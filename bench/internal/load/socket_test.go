//go:build linux

package load

import (
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestKilledClientIsNotWatchedWhileAChildHoldsItsSocket(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	must(err)
	defer func() { _ = listener.Close() }()
	loop, err := NewLoop(t.Context(), Options{})
	must(err)
	defer loop.Close()
	client := &Client{loop: loop}
	must(client.dial(listener.Addr().(*net.TCPAddr).Port))
	accepted, err := listener.Accept()
	must(err)
	must(accepted.Close())
	inherited, err := unix.Dup(client.descriptor)
	must(err)
	defer func() { _ = unix.Close(inherited) }()

	client.Kill()
	if loop.turn(10 * time.Millisecond) {
		t.Error("the closed socket was reported ready")
	}
}
