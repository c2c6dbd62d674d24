package dashboard_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// application is a page that uses web messaging, and writes down what happens.
const application = `<!doctype html><link rel="icon" href="data:,"><body><script>
const broker = location.hash.slice(1);
const say = (words) => document.body.append(Object.assign(document.createElement("p"), { textContent: words }));

const events = new EventSource(broker + "/subscribe?filter=news&client=panel", { withCredentials: true });
events.onopen = () => say("listening");
events.onmessage = (event) => say("got " + JSON.parse(event.data).payload);
events.onerror = () => events.readyState === EventSource.CLOSED && say("cannot listen");

const post = (body, options) => fetch(broker + "/publish?topic=orders", { method: "POST", body, ...options }).then(
  (answer) => say(body + ": " + answer.status + " " + answer.headers.get("Heir-Ack")),
  () => say(body + ": failed"));
const headers = { "Heir-Sequence": "till", "Heir-Message-Number": "1", "Heir-Ack-Requested": "true" };
post("plain").then(() => post("numbered", { headers })).then(() => post("blind", { mode: "no-cors" }));
</script>`

// A browser asks first only before the numbered message. It sends the others
// whatever the broker allows, so the broker itself must refuse them.
func otherSites(browser context.Context, t *testing.T) {
	site := func() string {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, application) }))
		t.Cleanup(server.Close)
		return server.URL
	}
	listed, unlisted := site(), site()
	broker := mqtttest.Start(t, mqtttest.InMemory, mqtttest.WithWeb, func(cfg *heirmq.Config) { cfg.Web.Origins = []string{listed} })
	office := broker.Connect(mqtttest.V5, "office").Subscribe(1, "orders")

	stranger := openTab(browser, t, "about:blank")
	stranger.excuse("")
	stranger.do(chromedp.Navigate(unlisted + "#" + broker.WebURL()))
	stranger.sees("p", "cannot listen", "plain: failed", "numbered: failed", "blind: ")
	office.ExpectNothing()
	if status, _ := broker.Request(http.MethodGet, "/api/v1/clients/$web%2Fpanel", ""); status != http.StatusNotFound {
		t.Errorf("asking for the unlisted page's session gives %d", status)
	}

	p := openTab(browser, t, listed+"#"+broker.WebURL())
	p.sees("p", "listening", "plain: 200", "numbered: 200 1-1")
	for _, payload := range []string{"plain", "numbered", "blind"} {
		office.Take("orders", payload)
	}
	office.Publish("news", "hello", 1)
	p.sees("p", "got hello")
}
