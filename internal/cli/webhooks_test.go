package cli

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestWebhooks(t *testing.T) {
	logins := make(chan string, 1)
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case logins <- r.Header.Get("Authorization"):
		default:
		}
		w.WriteHeader(http.StatusBadGateway)
	}))
	t.Cleanup(receiver.Close)
	o, broker := operate(t, func(cfg *heirmq.Config) { cfg.Web.AllowURLs = []string{receiver.URL + "/in"} })
	url := receiver.URL + "/in"
	o.run("webhooks").shows("No webhooks.")
	o.fails("FILTER is missing", "webhooks", "set", "a", url)
	o.fails("web-allow-urls", "webhooks", "set", "a", receiver.URL, "jobs")
	o.fails("one line", "webhooks", "set", "a", url, "jobs", "--secret-file", mqtttest.WriteFile(t, "secret", "two\nlines"))
	o.run("webhooks", "set", "a", url, "other").shows("$web/hook/a", "shown only now")
	o.run("webhooks", "set", "a", url, "jobs/#", "more", "--secret-file", mqtttest.WriteFile(t, "secret", "a long random secret\n"),
		"--authorization-file", mqtttest.WriteFile(t, "login", "\ufeffBearer t0ken \r\n")).lacks("secret")

	broker.Connect(mqtttest.V5, "publisher").Publish("jobs/1", "", 1)
	if login := mqtttest.Await(t, "a call", logins); login != "Bearer t0ken" {
		t.Errorf("the call has the login %q", login)
	}
	mqtttest.Eventually(t, "a failure", func() bool { return runJSON[api.Webhook](o, "webhooks", "show", "a").LastFailure != nil })
	o.run("webhooks", "show", "a").shows("502 Bad Gateway", "1 message", url).lacks("t0ken")
	if table := o.run("webhooks", "list").columns(); !strings.Contains(table, "\na|retrying|1|") {
		t.Errorf("the list is:\n%s", table)
	}
	o.run("webhooks", "rm", "a").shows("Removed")
	o.fails("no webhook", "webhooks", "show", "a")
}
