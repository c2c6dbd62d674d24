package backplane

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

func TestAWrongURLGetsAHint(t *testing.T) {
	failure := func(url string) error {
		client, err := Open(url, "test", time.Second)
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		_, err = client.session(t.Context())
		return err
	}
	redis := redistest.Access{Password: "secret"}.Start(t)
	if err := failure("redis://" + redis.Address()); !errors.Is(err, ErrUnfit) || !strings.Contains(err.Error(), "put :PASSWORD@") {
		t.Errorf("with no password: %v", err)
	}
	err := failure("rediss://:secret@" + redis.Address())
	if err == nil || !strings.Contains(err.Error(), "TLS") || strings.Contains(err.Error(), "secret") {
		t.Errorf("with TLS: %v", err)
	}
}

func TestHintsFitTheURL(t *testing.T) {
	plain := location{mode: sentinel}
	if err := plain.explainConnecting(context.DeadlineExceeded, false); strings.Contains(err.Error(), "TLS") {
		t.Errorf("got %v", err)
	}
	if err := plain.explain(errors.New("NOAUTH Authentication required"), true); !strings.Contains(err.Error(), "sentinel_password") {
		t.Errorf("got %v", err)
	}
}

func TestAFailedSnapshotIsNamed(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	redis := redistest.Start(t, "--dir", folder, "--save", "3600 1")
	if err := os.Remove(folder); err != nil {
		t.Fatal(err)
	}
	redis.Do("BGSAVE")
	awaitSuccess(t, func() error {
		if !strings.Contains(redis.Do("INFO", "persistence"), "rdb_last_bgsave_status:err") {
			return errors.New("the snapshot has not failed")
		}
		return nil
	})
	c := openRented(t, redis.URL())
	expectFailure(t, writeEverywhere(t, c), ErrBusy, "failed to save to its disk")
	expectFailure(t, c.Publish(t.Context(), Run{}, 1, "", nil), ErrBusy, "failed to save to its disk")
	redis.Do("CONFIG", "SET", "save", "")
	awaitSuccess(t, func() error { return writeEverywhere(t, c) })
}
