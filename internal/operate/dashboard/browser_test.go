package dashboard_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// startBrowser runs the system's Chromium, which can reach only loopback.
func startBrowser(t *testing.T) context.Context {
	allocator, release := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(mqtttest.Need(t, "chromium")), chromedp.DisableGPU, chromedp.WindowSize(1280, 900),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true),
		chromedp.Flag("host-resolver-rules", "MAP *.example 127.0.0.1, MAP broker.internal 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	)...)
	t.Cleanup(release)
	browser, stop := chromedp.NewContext(allocator)
	t.Cleanup(stop)
	mqtttest.Check(t, chromedp.Do(browser))
	return browser
}

// A tab shows one broker's dashboard. Its test fails for anything in its console,
// where the browser reports exceptions, failed requests and breaches of the policy.
type tab struct {
	t   *testing.T
	ctx context.Context

	mu      sync.Mutex
	excused []string
}

func openTab(browser context.Context, t *testing.T, url string) *tab {
	t.Helper()
	ctx, closeTab := chromedp.NewContext(browser)
	p := &tab{t: t, ctx: ctx}
	var reading sync.WaitGroup
	t.Cleanup(func() {
		closeTab()
		reading.Wait()
	})
	mqtttest.Check(t, chromedp.Do(ctx))
	console := chromedp.Console(ctx)
	reading.Go(func() {
		for message, err := range console {
			if err == nil && message.Type != chromedp.ConsoleDebug && !p.excuses(message) {
				t.Errorf("in the console: %s (%s)", message, message.URL)
			}
		}
	})
	p.do(chromedp.Navigate(url))
	return p
}

// excuse lets requests fail with these words.
func (p *tab) excuse(words string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.excused = append(p.excused, words)
}

func (p *tab) excuses(message chromedp.ConsoleMessage) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	ofRequest := message.Source == "network" || strings.Contains(message.Text, "CORS policy") || strings.Contains(message.Text, "MIME type")
	return ofRequest && slices.ContainsFunc(p.excused, func(words string) bool { return strings.Contains(message.Text, words) })
}

func (p *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, mqtttest.Patience)
	defer cancel()
	mqtttest.Check(p.t, chromedp.Do(ctx, steps...))
}

// evaluate puts the strings, quoted, where the script has %s.
func evaluate[Result any](p *tab, script string, texts ...string) Result {
	p.t.Helper()
	quoted := make([]any, len(texts))
	for i, text := range texts {
		quoted[i], _ = json.Marshal(text) // a string always encodes
	}
	ctx, cancel := context.WithTimeout(p.ctx, mqtttest.Patience)
	defer cancel()
	result, err := chromedp.Run(ctx, chromedp.Evaluate[Result](fmt.Sprintf(script, quoted...)))
	mqtttest.Check(p.t, err)
	return result
}

// await waits until a script gives something true.
func (p *tab) await(script string, texts ...string) {
	p.t.Helper()
	for deadline := time.Now().Add(mqtttest.Patience); !evaluate[bool](p, "Boolean("+script+")", texts...); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.t.Fatalf("timed out waiting for %s with %q; the page says:\n%s", script, texts, evaluate[string](p, "document.body.innerText"))
		}
	}
}

// holder is the script for the first element of a selector that holds a text.
const holder = "[...document.querySelectorAll(%s)].find((element) => element.textContent.includes(%s))"

func (p *tab) sees(selector string, texts ...string) {
	p.t.Helper()
	for _, text := range texts {
		p.await(holder, selector, text)
	}
}

func (p *tab) lacks(selector string) {
	p.t.Helper()
	p.await("!document.querySelector(%s)", selector)
}

func (p *tab) focus(selector, text string) {
	p.t.Helper()
	p.await("((element) => { element?.focus(); return element === document.activeElement; })("+holder+")", selector, text)
}

// press works a link or a button by keyboard, so one that needs a mouse fails.
func (p *tab) press(selector, text string) {
	p.t.Helper()
	p.focus(selector, text)
	p.do(chromedp.KeyEvent("\r"))
}

// fill types over what a field holds.
func (p *tab) fill(selector, keys string) {
	p.t.Helper()
	p.focus(selector, "")
	p.await("document.activeElement.select() ?? true")
	p.do(chromedp.KeyEvent(keys))
}

// visit goes by the menu, and waits for what the page loads.
func (p *tab) visit(title string) {
	p.t.Helper()
	p.press("nav a", title)
	p.sees("h1", title)
	p.await("!document.querySelector('main').textContent.includes('Loading…')")
}

// confirm presses the main button of the dialog, and waits for it to close.
func (p *tab) confirm(verb string) {
	p.t.Helper()
	p.press("dialog button", verb)
	p.lacks("dialog")
}
