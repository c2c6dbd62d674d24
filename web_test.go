package heirmq_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/cli/apiclient"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestWebOutlastsAFailedDisk(t *testing.T) {
	t.Parallel()
	calls := mqtttest.NewLog(t, "the webhook's calls")
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = io.WriteString(calls, r.Header.Get("Heir-Message-Number")+" "+string(body)+"\n")
	}))
	t.Cleanup(receiver.Close)
	d := newDisk(vfs.NewCrashableMem())
	broker, _, err := startOn(d, mqtttest.NewLog(t, "broker"), mqtttest.WithWeb, func(cfg *heirmq.Config) { cfg.Web.AllowURLs = []string{receiver.URL} })
	mqtttest.Check(t, err)
	t.Cleanup(func() { mqtttest.Check(t, broker.Close()) })
	operator, err := apiclient.New(apiclient.Options{Server: "http://" + broker.HTTPAddress(), Timeout: mqtttest.Patience})
	mqtttest.Check(t, err)
	defer operator.Close()
	_, err = operator.SetWebhook(t.Context(), "h", api.WebhookSettings{Filter: "kept", URL: receiver.URL})
	mqtttest.Check(t, err)

	web := mqtttest.NewWebClient(t, broker.WebURL)
	send := func(status int, number, payload string) {
		t.Helper()
		web.Expect(status, "POST", "/publish?topic=kept", payload, "Heir-Sequence: s", "Heir-Message-Number: "+number)
	}
	const query = "filter=kept&client=desk"
	stream := web.Subscribe(query)
	send(http.StatusOK, "1", "before")
	stream.Take("kept", "before")

	d.broken.Store(true)
	send(http.StatusServiceUnavailable, "2", "unsafe")
	stream.ExpectEnd()
	send(http.StatusServiceUnavailable, "1", "before")
	d.broken.Store(false)
	awaitReadiness(t, broker, http.StatusOK)

	send(http.StatusOK, "1", "before")
	send(http.StatusOK, "2", "after")
	web.Subscribe(query, "Last-Event-ID: "+stream.LastID).Take("kept", "after")
	calls.Await("1 before")
	calls.Await("2 after")
	if len(calls.Lines("unsafe")) > 0 {
		t.Errorf("the webhook was sent what was not stored:\n%s", calls)
	}
}
