package dashboard_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

func TestInABrowser(t *testing.T) {
	t.Parallel()
	browser := startBrowser(t)
	for name, test := range map[string]func(context.Context, *testing.T){
		"a new broker's pages say what to do":        newBroker,
		"a killed worker changes the graph":          killedWorker,
		"an edited tag changes the routing":          editedTag,
		"HTML stays text, and fits a phone":          markup,
		"the token is asked for":                     token,
		"destructive actions ask first":              actions,
		"a refresh leaves the user's place alone":    refresh,
		"topics are live, and can be published to":   topics,
		"a cluster is drawn, and so is a lost node":  cluster,
		"a node that only votes, and a notice, show": voterAndNotice,
		"only a listed site's page can use the web":  otherSites,
		"no stranger's page gets in beyond loopback": strangersBeyondLoopback,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(browser, t)
		})
	}
}

func write(t *testing.T, broker *mqtttest.Broker, path, body string) {
	t.Helper()
	if status, answer := broker.Request(http.MethodPost, "/api/v1/"+path, body); status >= http.StatusMultipleChoices {
		t.Fatalf("POST %s: %d %s", path, status, answer)
	}
}

func newBroker(browser context.Context, t *testing.T) {
	broker := mqtttest.Start(t, mqtttest.InMemory)
	p := openTab(browser, t, broker.HTTP)
	p.sees("main", "No clients yet", "Nothing needs attention")
	for _, page := range [][2]string{
		{"Clients", "mosquitto_sub"}, {"Users", "No user is connected"}, {"Bans", "Add a ban"}, {"Succession", "$heir/standby"},
		{"Cluster", "--cluster"}, {"Tags", "$tag/region"}, {"Topics", "publish box"}, {"Explain", "Name a topic"},
	} {
		p.visit(page[0])
		p.sees(".empty", page[1])
	}

	const background = "getComputedStyle(document.body).backgroundColor"
	p.press("button", "Theme: auto")
	light := evaluate[string](p, background)
	p.press("button", "Theme: light")
	p.do(chromedp.Reload())
	p.sees("button", "Theme: dark")
	p.await(background+" !== %s", light)

	p.excuse("net::ERR_")
	address := broker.Embedded.HTTPAddress()
	broker.Stop()
	p.sees("#banner", "The broker does not answer")
	broker.Restart(func(cfg *heirmq.Config) { cfg.HTTP = address })
	p.lacks("#banner p")
}

func killedWorker(browser context.Context, t *testing.T) {
	broker := mqtttest.Start(t, mqtttest.InMemory)
	spare := broker.Connect(mqtttest.V5, "spare").Subscribe(1, "$heir/standby", "jobs")
	worker := broker.Connect(mqtttest.V5, "worker").Subscribe(1, "$heir/successor/spare", "jobs")
	p := openTab(browser, t, broker.HTTP+"/#/succession")
	p.sees(".family:has(path.ready) .ward.online", "worker")
	p.sees(".family .heir", "spare", "Standby")

	worker.Close()
	p.sees(".family:has(path.covered) .ward", "worker", "Handed over")
	p.sees(".family .heir.covering", "spare", "Covers 1")
	p.lacks("path.ready")

	spare.Close()
	p.sees(".family:has(path.uncovered)", "worker", "Waiting", "Nobody")
	p.visit("Overview")
	p.sees(".findings a", "nobody to cover them", "worker")
	p.await("document.querySelectorAll('.chart:has(polyline)').length === 4")
}

func editedTag(browser context.Context, t *testing.T) {
	broker := mqtttest.Start(t, mqtttest.InMemory)
	write(t, broker, "tags", `{"sensor":{"region":["north"]},"worker":{"region":["a, \"b\"","south"]}}`)
	worker := broker.Connect(mqtttest.V5, "worker").Subscribe(1, "$tag/region/data")
	sensor := broker.Connect(mqtttest.V5, "sensor")
	sensor.Publish("data", "missed", 1)
	worker.ExpectNothing()

	p := openTab(browser, t, broker.HTTP)
	p.press(".findings a", "reach no worker")
	p.press("td a", "Explain")
	p.sees("main h2", "0 of 1 matching subscription")
	p.visit("Tags")
	p.press(`[aria-label="Edit the tags of worker"]`, "")
	p.focus("dialog [name=values]", "")
	p.do(chromedp.KeyEvent(kb.End + ", north"))
	p.confirm("Save")
	p.sees("main", "No publisher is known to be without a worker")

	sensor.Publish("data", "routed", 1)
	worker.Take("data", "routed")
	if _, tags := broker.Request(http.MethodGet, "/api/v1/clients/worker/tags", ""); tags != `{"region":["a, \"b\"","north","south"]}`+"\n" {
		t.Errorf("the tags are %s", tags)
	}
	broker.Connect(mqtttest.V5, "heirmq-watch-A").Subscribe(0, "#")
	p.visit("Explain")
	p.fill("[name=from]", "sensor")
	p.fill("[name=topic]", "data\r")
	p.sees("main h2", "1 of 1 matching subscription")
	p.sees(".note", "heirmq-watch-A")
}

func markup(browser context.Context, t *testing.T) {
	html := func(name string) string {
		return `"><img src=x onerror=alert(1)><i>` + name + `&amp;` + strings.Repeat("w", 60)
	}
	id, user, topic, payload, value := html("id")+"/?#%", html("user"), html("topic"), html("payload")+"</pre><script>", html("tag")
	broker := mqtttest.Start(t, mqtttest.InMemory)
	write(t, broker, "tags", fmt.Sprintf(`{%q:{"key":[%q]}}`, id, value))
	write(t, broker, "bans", fmt.Sprintf(`{"client":%q,"reason":%q}`, html("banned"), html("reason")))
	broker.Connect(mqtttest.V5, id, mqtttest.Login(user, "")).Subscribe(1, "$heir/successor/nobody", topic)
	broker.Connect(mqtttest.V5, "writer").Retain(topic, payload, 1)

	p := openTab(browser, t, broker.HTTP)
	p.do(chromedp.EmulateViewport(360, 700))
	shows := func(texts ...string) {
		t.Helper()
		p.sees("main, dialog", texts...)
		p.lacks(":is(main, dialog) :is(img, i, script)")
		p.await("document.documentElement.scrollWidth <= document.documentElement.clientWidth")
	}
	shows(id[:60])
	for title, texts := range map[string][]string{
		"Users": {user, id}, "Bans": {html("banned"), html("reason")}, "Succession": {id}, "Cluster": {"Nodes"}, "Tags": {id, value},
	} {
		p.visit(title)
		shows(texts...)
	}
	p.visit("Topics")
	p.press(".leaf", topic)
	shows(topic, payload)
	p.press("main a", "Explain")
	p.sees("h1", "Explain")
	shows(id, topic)
	p.visit("Clients")
	shows(id, user)
	p.press("td a", id)
	p.sees("h1", id)
	p.press("button", "Kick")
	p.sees("dialog", id)
	shows(user, topic, payload, value)
}

func token(browser context.Context, t *testing.T) {
	file := mqtttest.WriteFile(t, "token", "open-sesame\n")
	broker := mqtttest.Start(t, mqtttest.InMemory, func(cfg *heirmq.Config) { cfg.AdminTokenFile = file })
	broker.Connect(mqtttest.V5, "pump").Retain("level", "high", 1)
	p := openTab(browser, t, "about:blank")
	p.excuse("401")
	p.do(chromedp.Navigate(broker.HTTP + "/#/clients"))
	p.fill("[name=token]", "wrong\r")
	p.sees(".failure", "token is not known")
	p.fill("[name=token]", " open-sesame \r")
	p.sees("td", "pump")

	p.do(chromedp.Reload())
	p.visit("Topics")
	p.sees("main", "high", "Watching live messages")
	p.press("button", "Sign out")
	p.sees("h1", "Sign in")
	p.await("sessionStorage.length + localStorage.length === 0 && !document.body.textContent.includes('high')")

	operator := mqtttest.NewWebClient(t, func() string { return broker.HTTP })
	const admin = "Authorization: Bearer open-sesame"
	signIn := func(role string) {
		var made api.Token
		answer := operator.Expect(http.StatusOK, "PUT", "/api/v1/tokens/ann", `{"role":"`+role+`"}`, admin)
		mqtttest.Check(t, json.Unmarshal([]byte(answer.Body), &made))
		p.do(chromedp.Navigate(broker.HTTP+"/#/client?id=pump"), chromedp.Reload())
		p.fill("[name=token]", made.Secret+"\r")
	}
	p.excuse("403")
	signIn("metrics")
	p.sees(".failure", "has the role metrics")
	signIn("viewer")
	p.press("button", "Kick")
	p.press("dialog button", "Kick")
	p.sees(".failure", "has the role viewer, and this needs operator")
	operator.Expect(http.StatusNoContent, "DELETE", "/api/v1/tokens/ann", "", admin)
	p.sees("h1", "Sign in")
	p.await("!document.querySelector('dialog[open]')")
}

func actions(browser context.Context, t *testing.T) {
	const id = "plant/pump 1"
	broker := mqtttest.Start(t, mqtttest.InMemory)
	pump := broker.Connect(mqtttest.V5, id, mqtttest.Persistent).Subscribe(1, "orders")
	p := openTab(browser, t, broker.HTTP+"/#/client?id="+url.QueryEscape(id))
	p.press("button", "Kick")
	p.sees("dialog :focus", "Cancel")
	p.confirm("Cancel")
	pump.ExpectNothing()
	p.press("button", "Kick")
	p.confirm("Kick")
	pump.ExpectDisconnect(0x98)

	broker.Connect(mqtttest.V5, "writer").Publish("orders", "\xff\x00", 1)
	p.sees("td", "hex: ff 00")
	p.press("button", "Purge")
	p.confirm("Purge")
	p.sees("main", "Purged by an operator", "No message waits")

	p.press("main button", "Ban")
	p.confirm("Ban")
	if reason := broker.Dial(mqtttest.V5).TryConnect(id); reason != 0x8A {
		t.Errorf("a banned client got reason code %#x", reason)
	}
	p.excuse("404")
	p.press("button", "End session")
	p.confirm("End session")
	p.sees("td", "writer")
	p.lacks(`tr[data-key^="plant"]`)

	write(t, broker, "bans", `{"user":"eve"}`)
	p.visit("Bans")
	p.sees("td", id, "eve")
	p.fill("[name=search]", "pump")
	p.await("document.querySelectorAll('tbody tr').length === 1")
	p.press("td button", "Lift")
	p.confirm("Lift")
	broker.Connect(mqtttest.V5, id)

	// In a path, this id would lead to another client's session.
	p.do(chromedp.Navigate(broker.HTTP + "/?anew#/client?id=."))
	p.sees(".failure", "use the heirmq command")
}

func refresh(browser context.Context, t *testing.T) {
	broker := mqtttest.Start(t, mqtttest.InMemory)
	for i := range 60 {
		broker.Connect(mqtttest.V5, fmt.Sprintf("pump-%02d", i))
	}
	p := openTab(browser, t, broker.HTTP+"/#/clients")
	p.press(".pager button", "Next")
	p.sees("td", "pump-59")
	p.await("document.querySelectorAll('tbody tr').length === 10")

	p.fill("[name=search]", "p-1")
	p.sees("td", "pump-19")
	broker.Connect(mqtttest.V5, "a-pump-1")
	p.sees("td", "a-pump-1")
	p.await("document.activeElement.value === 'p-1' && document.activeElement.selectionStart === 3")

	p.focus("td a", "pump-15")
	p.await("getSelection().selectAllChildren(document.activeElement) ?? true")
	broker.Connect(mqtttest.V5, "b-pump-1")
	p.sees("td", "b-pump-1")
	p.await("document.activeElement.textContent === 'pump-15' && String(getSelection()) === 'pump-15'")
}

func topics(browser context.Context, t *testing.T) {
	broker := mqtttest.Start(t, mqtttest.InMemory)
	sensor := broker.Connect(mqtttest.V5, "sensor").Subscribe(1, "plant/valve")
	sensor.Retain("plant/level", "kept", 1)
	p := openTab(browser, t, broker.HTTP+"/#/topics")
	p.sees("main", "Watching live messages")
	p.sees(".leaf", "kept", "retained")
	sensor.Publish("plant/flow", "old", 0)
	sensor.Publish("plant/flow", "new", 0)
	p.sees(".leaf", "new", "2 live")

	p.excuse("400")
	p.fill("[name=payload]", "open")
	p.fill("[name=topic]", "plant/+\r")
	p.sees(".failure", "cannot hold a wildcard")
	p.fill("[name=topic]", "plant/valve\r")
	sensor.Take("plant/valve", "open")

	p.press(".leaf", "level")
	p.press("button", "Delete retained")
	p.confirm("Delete")
	p.lacks(`[data-key="plant/level"]`)
	p.press(".branch", "plant")
	p.lacks(".leaf")

	p.visit("Clients")
	p.lacks(`tr[data-key^="heirmq-watch"]`)
}

func cluster(browser context.Context, t *testing.T) {
	redis := redistest.Start(t)
	start := func(node, group string) *mqtttest.Broker {
		return mqtttest.Start(t, func(cfg *heirmq.Config) {
			cfg.Cluster, cfg.Node, cfg.Group, cfg.ExpectNodes = redis.URL(), node, group, 3
		})
	}
	first, _, last := start("a", "east"), start("b", "east"), start("c", "west")
	p := openTab(browser, t, first.HTTP+"/#/cluster")
	p.sees(".cluster text", "east", "west")
	p.sees(`[data-key="a"] .node`, "2 of 2", "Lag")
	p.sees(".node .roles", "coordinator")
	p.await("[...document.querySelectorAll('.node .badge')].filter((badge) => badge.textContent === 'representative').length === 2")
	p.sees(`[data-key="c"] .node`, "representative")
	p.await("document.querySelectorAll('.arrows path').length === 6")

	last.Stop()
	p.sees(".node.down .name", "c")
	p.visit("Overview")
	p.sees(".findings a", "Nodes short of backupsa, b")
}

func voterAndNotice(browser context.Context, t *testing.T) {
	redis := redistest.Start(t)
	start := func(node string, tweaks ...mqtttest.Tweak) *mqtttest.Broker {
		return mqtttest.Start(t, append(tweaks, func(cfg *heirmq.Config) {
			cfg.Cluster, cfg.Node, cfg.BackupMode, cfg.ExpectNodes = redis.URL(), node, heirmq.BackupModeLocal, 3
		})...)
	}
	first, second := start("a"), start("b")
	start("v", func(cfg *heirmq.Config) { cfg.Listen, cfg.BackupCapacity = []string{heirmq.ListenOff}, 0 })
	p := openTab(browser, t, first.HTTP+"/#/cluster")
	p.sees(`[data-key="v"] .node`, "Up", "Only votes")
	p.sees(`tr[data-key="v"]`, "only votes")
	p.await(`!document.querySelector('tr[data-key="v"]').textContent.includes('its own disk')`)
	p.sees(`[data-key="b"] .node`, "Up")

	second.Stop()
	p.sees(".note", "Waiting for node b", "heirmq cluster remove b")
}
