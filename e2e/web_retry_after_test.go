package e2e

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// busyOnce asks for a pause in answer to the first request, and passes on the others.
// The channel gets the time between the first two.
func busyOnce(t *testing.T, status int, retryAfter func() string, next http.Handler) (url string, pause chan time.Duration) {
	pause = make(chan time.Duration, 1)
	var calls, first atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch calls.Add(1) {
		case 1:
			first.Store(time.Now().UnixNano())
			w.Header().Set("Retry-After", retryAfter())
			w.WriteHeader(status)
			return
		case 2:
			pause <- time.Since(time.Unix(0, first.Load()))
		}
		next.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL, pause
}

func expectPause(t *testing.T, pause <-chan time.Duration) {
	t.Helper()
	if got := mqtttest.Await(t, "the second call", pause); got < time.Second {
		t.Errorf("the second call came after %v", got)
	}
}

func TestWebhookWaitsAsLongAsItIsAsked(t *testing.T) {
	t.Parallel()
	for name, failAfter := range map[string]time.Duration{"retrying": time.Hour, "failed": time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			in := newInbox(t)
			url, pause := busyOnce(t, http.StatusTooManyRequests, func() string { return "1" }, in)
			broker := mqtttest.Start(t, mqtttest.InMemory, calling(url), failingAfter(failAfter))
			u, publisher := newAPIUser(t, &broker.Endpoints), broker.Connect(v5, "publisher")
			u.sees("PUT webhooks/h", hookTo(url, "jobs"), `{"retry_at":null}`)
			publisher.Publish("jobs", "1", 1)
			awaitLastFailure(u, "429")
			publisher.Publish("jobs", "2", 1)
			broker.Reload(func(cfg *heirmq.Config) { cfg.Web.CallTimeout = time.Minute })
			u.sees("PUT webhooks/other", hookTo(url, "other"), `{"state":"ok"}`)
			expectPause(t, pause)
			in.take("1")
			in.take("2")
			u.awaits("GET webhooks/h", `{"state":"ok","retry_at":null}`)
		})
	}
}

func TestWebhookPauseEndsWithANewDefinition(t *testing.T) {
	t.Parallel()
	for state, failAfter := range map[string]time.Duration{"retrying": time.Hour, "failed": time.Millisecond} {
		in := newInbox(t)
		url, _ := busyOnce(t, http.StatusServiceUnavailable, func() string { return "120" }, in)
		broker := mqtttest.Start(t, mqtttest.InMemory, calling(url), failingAfter(failAfter))
		u := newAPIUser(t, &broker.Endpoints)
		u.sees("PUT webhooks/h", hookTo(url, "jobs"), `{"state":"ok"}`)
		broker.Connect(v5, "publisher").Publish("jobs", "1", 1)
		u.awaits("GET webhooks/h", `{"state":"`+state+`","queued":1}`)
		shown := readAPI[map[string]any](u, "GET webhooks/h", "")
		text, _ := shown["retry_at"].(string)
		if at, _ := time.Parse(time.RFC3339, text); time.Until(at) < time.Minute || time.Until(at) > 2*time.Minute {
			t.Fatalf("the webhook is %v", shown)
		}
		shownToPeople := mqtttest.RunCommand(t, mqtttest.Command(t, "webhooks", "show", "h", "--server", broker.HTTP)).Succeed()
		expectSame(t, "whether the command shows the pause", strings.Contains(shownToPeople, "Next call"), true)
		u.sees("PUT webhooks/h", hookTo(url, "jobs"), `{"retry_at":null}`)
		in.take("1")
	}
}

func TestSOAPConsumerIsWaitedFor(t *testing.T) {
	to := newConsumer(t, acksInReplies)
	url, pause := busyOnce(t, http.StatusServiceUnavailable, func() string { return time.Now().Add(2 * time.Second).UTC().Format(http.TimeFormat) }, to)
	broker, web := startWeb(t, mqtttest.InMemory, calling(url))
	soap12.client(t, web).call("", soapSubscribe(url, mqttDialect, "jobs", ""))
	broker.Connect(v5, "publisher").Publish("jobs", "1", 1)
	expectPause(t, pause)
	to.take("1")
}
