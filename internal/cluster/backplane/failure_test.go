package backplane

import (
	"context"
	"errors"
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
