package backplane

import (
	"errors"
	"strings"
	"testing"
	"time"
)

// openRented returns a client that has not connected yet.
func openRented(t *testing.T, url string) *Client {
	t.Helper()
	c, err := Open(url, "test", 5*time.Second)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

// writeEverywhere writes enough keys to reach every primary of a Redis Cluster.
func writeEverywhere(t *testing.T, c *Client) error {
	for shard := range uint32(20) {
		if err := c.Inbox(Run{Shard: shard}).Append(t.Context(), []byte("header"), nil); err != nil {
			return err
		}
	}
	return nil
}

func awaitSuccess(t *testing.T, try func() error) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		if err := try(); err == nil {
			return
		} else if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

func expectFailure(t *testing.T, err, kind error, words string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want %q with %q", err, kind, words)
	}
}
