package transport

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// TLS answers a request for new keys while it reads, whether or not the socket has room.
func TestAPeerThatLeavesTooManyRecordsUnreadIsNotReadOn(t *testing.T) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = unix.Close(pair[0]), unix.Close(pair[1]) })
	secure, record := &sealer{socket: &socket{fd: int32(pair[0])}}, make([]byte, 1000)
	for secure.waiting() <= maxSealedBytes {
		secure.allowance, secure.drained = readBytes, false
		if _, err := secure.Read(record); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("with %d bytes waiting: %v", secure.waiting(), err)
		}
		_, _ = secure.Write(record)
	}
	secure.drained = false
	if _, err := secure.Read(record); !errors.Is(err, errUnreadRecords) {
		t.Fatalf("got %v; want %v", err, errUnreadRecords)
	}
}
