//go:build linux

package load

import (
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"github.com/heirmq/heirmq/bench/internal/wire"
)

func TestStormRetriesOnlyWhatMayPass(t *testing.T) {
	for name, test := range map[string]struct {
		firstAnswer []byte
		retries     int
		want        error
	}{
		"closed":         {nil, 1, nil},
		"unavailable":    {[]byte{0x20, 2, 0, 3}, 1, nil},
		"not authorized": {[]byte{0x20, 2, 0, 5}, 0, wire.RefusedError(5)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			listener, err := net.Listen("tcp4", "127.0.0.1:0")
			if err != nil {
				t.Fatal(err)
			}
			served := make(chan struct{})
			defer func() { _ = listener.Close(); <-served }()
			go func() {
				defer close(served)
				for try, answer := range [][]byte{test.firstAnswer, {0x20, 2, 0, 0}} {
					connection, err := listener.Accept()
					if err != nil {
						return
					}
					_, _ = connection.Read(make([]byte, 100))
					_, _ = connection.Write(answer)
					if try > 0 {
						_, _ = io.Copy(io.Discard, connection)
					}
					_ = connection.Close()
				}
			}()
			loop, err := NewLoop(t.Context(), Options{Ports: []int{listener.Addr().(*net.TCPAddr).Port}, Version: wire.V311, Patience: time.Minute})
			if err != nil {
				t.Fatal(err)
			}
			defer loop.Close()
			storm := loop.NewStorm(1, func(int, *Client) {})
			if err := storm.Wait(); !errors.Is(err, test.want) || storm.Retries != test.retries {
				t.Errorf("got %v after %d retries, want %v after %d", err, storm.Retries, test.want, test.retries)
			}
		})
	}
}
