package dashboard_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// attempts makes a request in each way that a page has, and gives the ways' names.
const attempts = `((broker, round) => {
	const add = (tag, properties, parent = document.body) => parent.appendChild(Object.assign(document.createElement(tag), properties));
	const quietly = { mode: "no-cors", referrerPolicy: "no-referrer" };
	const asking = (options) => (url) => fetch(url, options).catch(() => {});
	const form = (method) => (url) => {
		const sent = add("form", { method, action: url, target: add("iframe", { name: method }).name });
		for (const [name, value] of new URL(url).searchParams) add("input", { name, value }, sent);
		sent.submit();
	};
	const reads = {
		fetch: asking({}),
		blind: asking({ mode: "no-cors" }),
		quiet: asking(quietly),
		agent: asking({ headers: { "User-Agent": "curl/8.5.0" } }),
		quietAgent: asking({ ...quietly, headers: { "User-Agent": "curl/8.5.0" } }),
		emptied: asking({ ...quietly, headers: { "User-Agent": "", "Accept-Language": "", Accept: "" } }),
		node: asking({ ...quietly, headers: { "User-Agent": "node", "Accept-Language": "*", "Sec-Fetch-Mode": "cors", "Sec-Fetch-Site": "none" } }),
		login: asking({ referrerPolicy: "no-referrer", headers: { "User-Agent": "curl/8.5.0", Authorization: "Basic YTpi" } }),
		keepalive: asking({ ...quietly, keepalive: true, headers: { "Accept-Language": "" } }),
		worker: (url) => new Worker(URL.createObjectURL(new Blob(["fetch(" + JSON.stringify(url) + "," + JSON.stringify(quietly) + ").catch(() => {})"]))),
		img: (src) => add("img", { referrerPolicy: "no-referrer", src }),
		script: (src) => add("script", { referrerPolicy: "no-referrer", src }),
		iframe: (src) => add("iframe", { referrerPolicy: "no-referrer", src }),
		audio: (src) => add("audio", { preload: "auto", src }),
		style: (href) => add("link", { rel: "stylesheet", referrerPolicy: "no-referrer", href }),
		prefetch: (href) => add("link", { rel: "prefetch", referrerPolicy: "no-referrer", href }),
		events: (url) => new EventSource(url),
		getForm: form("get"),
	};
	const writes = {
		post: asking({ ...quietly, method: "POST", body: "x" }),
		postForm: form("post"),
		beacon: (url) => navigator.sendBeacon(url, "x"),
		ping: (ping) => add("a", { href: "#", ping }).click(),
	};
	for (const [name, ask] of Object.entries(reads)) ask(broker + "/subscribe?filter=%%23&client=" + round + "-" + name + "-");
	for (const [name, ask] of Object.entries(writes)) ask(broker + "/publish?topic=" + round + "-" + name + "-");
	return Object.keys({ ...reads, ...writes });
})(%s, %s)`

// In plain HTTP to a name that is not loopback, the browser marks no request as a page's.
func strangersBeyondLoopback(browser context.Context, t *testing.T) {
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<!doctype html><body>") }))
	t.Cleanup(site.Close)
	named := func(server *httptest.Server, name string) string {
		return strings.Replace(server.URL, "127.0.0.1", name, 1)
	}
	broker := mqtttest.Start(t, mqtttest.InMemory, func(cfg *heirmq.Config) {
		cfg.Web.Address, cfg.AllowAnonymous, cfg.Web.Origins = "0.0.0.0:0", true, []string{named(site, "listed.example")}
	})
	listener, err := url.Parse(broker.Web)
	mqtttest.Check(t, err)

	// The relay changes no header. It writes down each answer, most of which the page
	// cannot see, and serves a page of its own as a site does before it rebinds its name.
	answers := mqtttest.NewLog(t, "the answers")
	forward := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = "http", "127.0.0.1:"+listener.Port()
		},
		ModifyResponse: func(answer *http.Response) error {
			_, _ = io.WriteString(answers, answer.Request.URL.RawQuery+" "+answer.Status+"\n")
			err := answer.Body.Close() // a browser opens only six connections to a server
			answer.Body = http.NoBody
			answer.Header.Del("Content-Length")
			return err
		},
	}
	routes := http.NewServeMux()
	routes.Handle("/", forward)
	routes.Handle("/page", site.Config.Handler)
	relay := httptest.NewServer(routes)
	t.Cleanup(relay.Close)

	p := openTab(browser, t, "about:blank")
	p.excuse("")
	try := func(round, page, target string) []string {
		p.do(chromedp.Navigate(page + "/page"))
		return evaluate[[]string](p, attempts, target, round)
	}
	for round, c := range map[string]struct{ page, target string }{
		"foreign": {named(site, "stranger.example"), named(relay, "broker.internal")},
		"rebound": {named(relay, "stranger.example"), named(relay, "stranger.example")},
	} {
		for _, way := range try(round, c.page, c.target) {
			if answer := answers.Await(round + "-" + way + "-"); !strings.HasSuffix(answer, "403 Forbidden") {
				t.Errorf("a stranger's page got in: %s", answer)
			}
		}
	}
	try("listed", named(site, "listed.example"), named(relay, "broker.internal"))
	for _, way := range []string{"fetch", "blind", "events", "postForm"} {
		answers.Await("listed-"+way+"-", "200 OK")
	}
}
