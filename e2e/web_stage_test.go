package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// quickBackoff keeps a test from waiting between an endpoint's calls.
const quickBackoff = 5 * time.Millisecond

// startWeb starts a parallel test, with a broker that serves applications.
func startWeb(t *testing.T, tweaks ...mqtttest.Tweak) (*mqtttest.Broker, *mqtttest.WebClient) {
	t.Helper()
	t.Parallel()
	broker := mqtttest.Start(t, append([]mqtttest.Tweak{mqtttest.WithWeb}, tweaks...)...)
	return broker, broker.WebClient()
}

// calling lets the broker call servers that the test has started.
func calling(urls ...string) mqtttest.Tweak {
	return func(cfg *heirmq.Config) { cfg.Web.AllowURLs, cfg.Web.MaxBackoff = urls, quickBackoff }
}

func callingFlags(url string) []string {
	return []string{mqtttest.WebFlag, "--web-allow-urls", url, "--web-max-backoff", quickBackoff.String()}
}

// inSequence returns the headers of a numbered message.
func inSequence(id string, number int, others ...string) []string {
	return append(others, "Heir-Sequence: "+id, "Heir-Message-Number: "+strconv.Itoa(number), "Heir-Ack-Requested: true")
}

// ownBasic is ownLogin for HTTP.
func ownBasic(user string) string { return basic(user, user+"-password") }

func basic(user, password string) string {
	return "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
}

// expectProblem expects an RFC 9457 problem whose detail holds words.
func expectProblem(t *testing.T, answer mqtttest.WebAnswer, status int, words string) {
	t.Helper()
	var problem api.Problem
	if json.Unmarshal([]byte(answer.Body), &problem) != nil || answer.Header.Get("Content-Type") != "application/problem+json" ||
		answer.Status != status || problem.Status != status || !strings.Contains(problem.Detail, words) {
		t.Errorf("got %d %.300s; want a problem %d with %q", answer.Status, answer.Body, status, words)
	}
}

// webClientRoute is the API's route to a web client.
func webClientRoute(id string) string { return "clients/" + url.PathEscape("$web/"+id) }

// A hookCall is one request of a webhook's.
type hookCall struct {
	http.Header
	body string
}

// An inbox is a webhook's receiver as the manual describes one: it drops repeats
// by their numbers. A gap fails the test.
type inbox struct {
	*httptest.Server
	t *testing.T

	mu sync.Mutex
	// refusal is the status for every call, or 0 to take them.
	refusal, refused int
	repeats          int
	// last holds each sequence's highest number.
	last     map[string]int
	accepted []hookCall
	taken    int
}

func newInbox(t *testing.T) *inbox {
	in := &inbox{t: t, last: map[string]int{}}
	in.Server = httptest.NewServer(in)
	t.Cleanup(in.Close)
	return in
}

func (in *inbox) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	id := r.Header.Get("Heir-Sequence")
	switch number, _ := strconv.Atoi(r.Header.Get("Heir-Message-Number")); {
	case in.refusal != 0:
		in.refused++
		w.WriteHeader(in.refusal)
	case number < 1 || number > in.last[id]+1 || r.Method != http.MethodPost:
		in.t.Errorf("%s of number %d follows %d in sequence %q", r.Method, number, in.last[id], id)
	case number <= in.last[id]:
		in.repeats++
	default:
		in.last[id], in.accepted = number, append(in.accepted, hookCall{r.Header, string(body)})
	}
}

// hook returns the definition of a webhook to this inbox.
func (in *inbox) hook(filters ...string) string { return hookTo(in.URL, filters...) }

func hookTo(url string, filters ...string) string {
	definition, _ := json.Marshal(api.WebhookSettings{URL: url, Filters: filters})
	return string(definition)
}

func (in *inbox) refuse(status int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.refusal, in.refused = status, 0
}

// await waits for a condition on the inbox's fields.
func (in *inbox) await(what string, condition func() bool) {
	in.t.Helper()
	mqtttest.Eventually(in.t, what, func() bool {
		in.mu.Lock()
		defer in.mu.Unlock()
		return condition()
	})
}

func (in *inbox) awaitRefusals(count int) {
	in.t.Helper()
	in.await(fmt.Sprint(count, " refused calls"), func() bool { return in.refused >= count })
}

// take expects this payload next.
func (in *inbox) take(payload string) (call hookCall) {
	in.t.Helper()
	in.await(fmt.Sprintf("a call with %.40q", payload), func() bool {
		if in.taken < len(in.accepted) {
			call = in.accepted[in.taken]
		}
		return call.Header != nil
	})
	in.taken++
	expectSame(in.t, "a call's body", call.body, payload)
	return call
}
