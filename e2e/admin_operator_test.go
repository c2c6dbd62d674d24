package e2e

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"mime"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// apiDescription is openapi.json, made strict: an object in an answer may have
// no field that it leaves out.
var apiDescription = sync.OnceValues(func() (*openapi3.T, error) {
	document, err := openapi3.NewLoader().LoadFromFile("../internal/operate/admin/openapi.json")
	if err != nil {
		return nil, err
	}
	for _, schema := range document.Components.Schemas {
		if len(schema.Value.Properties) > 0 {
			schema.Value.AdditionalProperties.Has = new(false)
		}
	}
	return document, nil
})

var idInPath = regexp.MustCompile(`^(/api/v1/(?:clients|users|accounts|roles|tokens|bans|webhooks|bridges|cluster/nodes)/)[^/]+`)

var messageInPath = regexp.MustCompile(`(\{id\}/(?:queue|dead-letters)/)[0-9a-f]{16}$`)

// An apiUser calls the API, and holds every answer against its description.
type apiUser struct {
	t         *testing.T
	endpoints *mqtttest.Endpoints
	// header goes with each request. It may hold Host.
	header http.Header
	// used holds the id of each operation that has succeeded.
	used map[string]bool
	// requests counts them, so that each goes to a cluster's next node.
	requests int
}

func newAPIUser(t *testing.T, endpoints *mqtttest.Endpoints) *apiUser {
	return &apiUser{t: t, endpoints: endpoints, header: http.Header{}, used: map[string]bool{}}
}

// with returns a user that also sends a header.
func (u *apiUser) with(name, value string) *apiUser {
	other := *u
	other.header = u.header.Clone()
	other.header.Set(name, value)
	return &other
}

// An apiAnswer has its body yet to be read.
type apiAnswer struct {
	status int
	header http.Header
	body   io.Reader
	// schema is nil where the description has none.
	schema *openapi3.Schema
}

// open sends a request such as "GET clients". A path with no leading / is under /api/v1.
func (u *apiUser) open(call, body string) apiAnswer {
	u.t.Helper()
	method, path, _ := strings.Cut(call, " ")
	if !strings.HasPrefix(path, "/") {
		path = "/api/v1/" + path
	}
	ctx, cancel := context.WithTimeout(context.Background(), mqtttest.Patience)
	u.t.Cleanup(cancel)
	nodes := u.endpoints.Nodes()
	u.requests++
	node := nodes[u.requests%len(nodes)]
	request, err := http.NewRequestWithContext(ctx, method, node.HTTP+path, strings.NewReader(body))
	mqtttest.Check(u.t, err)
	request.Header, request.Host, request.Close = u.header.Clone(), cmp.Or(u.header.Get("Host"), request.Host), true
	node.Authorize(request.Header)
	response, err := new(http.Transport).RoundTrip(request)
	mqtttest.Check(u.t, err)
	u.t.Cleanup(func() { _ = response.Body.Close() })
	answer := apiAnswer{status: response.StatusCode, header: response.Header, body: response.Body}

	document, err := apiDescription()
	mqtttest.Check(u.t, err)
	described := document.Components.Responses["Problem"]
	if answer.status < http.StatusMultipleChoices {
		template := idInPath.ReplaceAllString(request.URL.EscapedPath(), "$1{id}")
		template = messageInPath.ReplaceAllString(template, "$1{message}")
		operation := document.Paths.Find(template).GetOperation(method)
		if described = operation.Responses.Status(answer.status); described == nil {
			u.t.Fatalf("%s: status %d is not described", call, answer.status)
		}
		u.used[operation.OperationID] = true
	}
	if kind, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type")); answer.status != http.StatusNoContent {
		content := described.Value.Content[kind]
		if content == nil {
			u.t.Fatalf("%s: status %d with content %q is not described", call, answer.status, kind)
		}
		if strings.HasSuffix(kind, "json") {
			answer.schema = content.Schema.Value
		}
	}
	return answer
}

func (u *apiUser) validate(call string, schema *openapi3.Schema, text []byte) {
	u.t.Helper()
	var value any
	mqtttest.Check(u.t, json.Unmarshal(text, &value))
	if err := schema.VisitJSON(value); err != nil {
		u.t.Errorf("%s: %.300s is not as described: %.300s", call, text, err)
	}
}

// expect returns the body of an answer, which must have that status.
func (u *apiUser) expect(status int, call, body string) []byte {
	u.t.Helper()
	answer := u.open(call, body)
	text, err := io.ReadAll(answer.body)
	mqtttest.Check(u.t, err)
	if answer.status != status {
		u.t.Fatalf("%.200s: got %d %.300s; want %d", call, answer.status, text, status)
	}
	if answer.schema != nil {
		u.validate(call, answer.schema, text)
	}
	return text
}

// do expects 204.
func (u *apiUser) do(call, body string) {
	u.t.Helper()
	u.expect(http.StatusNoContent, call, body)
}

// refused expects a problem whose detail holds words.
func (u *apiUser) refused(status int, call, body, words string) {
	u.t.Helper()
	var problem struct {
		Status int
		Detail string
	}
	mqtttest.Check(u.t, json.Unmarshal(u.expect(status, call, body), &problem))
	if problem.Status != status || !strings.Contains(problem.Detail, words) {
		u.t.Errorf("%.200s: got %+v; want %q", call, problem, words)
	}
}

// sees expects 200, and an answer that has all that the JSON want has.
func (u *apiUser) sees(call, body, want string) {
	u.t.Helper()
	if got := u.expect(http.StatusOK, call, body); !u.holds(got, want) {
		u.t.Errorf("%s:\n got %s\nwant %s", call, bytes.TrimSpace(got), want)
	}
}

// awaits is sees for what has yet to happen.
func (u *apiUser) awaits(call, want string) {
	u.t.Helper()
	mqtttest.Eventually(u.t, call+" to give "+want, func() bool { return u.holds(u.expect(http.StatusOK, call, ""), want) })
}

func (u *apiUser) holds(answer []byte, want string) bool {
	u.t.Helper()
	var gotValue, wantValue any
	mqtttest.Check(u.t, cmp.Or(json.Unmarshal(answer, &gotValue), json.Unmarshal([]byte(want), &wantValue)))
	return jsonHolds(gotValue, wantValue)
}

// jsonHolds lets an object have more fields than are wanted, unless none are.
// A wanted null is a field that must be absent.
func jsonHolds(got, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		object, is := got.(map[string]any)
		for name, field := range want {
			is = is && jsonHolds(object[name], field)
		}
		return is && (len(want) > 0 || len(object) == 0)
	case []any:
		list, is := got.([]any)
		is = is && len(list) == len(want)
		for i := range want {
			is = is && jsonHolds(list[i], want[i])
		}
		return is
	}
	return got == want
}

// readAPI decodes an answer with status 200.
func readAPI[Answer any](u *apiUser, call, body string) (answer Answer) {
	u.t.Helper()
	mqtttest.Check(u.t, json.Unmarshal(u.expect(http.StatusOK, call, body), &answer))
	return answer
}

// ban returns the new ban's id.
func (u *apiUser) ban(body string) string {
	u.t.Helper()
	var ban struct{ ID string }
	mqtttest.Check(u.t, json.Unmarshal(u.expect(http.StatusCreated, "POST bans", body), &ban))
	return ban.ID
}

// trace follows a client. Its function skips events until one has all that want has.
func (u *apiUser) trace(id string) (await func(want string)) {
	u.t.Helper()
	return u.follow("GET clients/"+id+"/trace", `{"kind":"started"}`)
}

// follow reads an answer of many lines up to the one that starts it. Await reads on.
func (u *apiUser) follow(call, start string) (await func(want string)) {
	u.t.Helper()
	answer := u.open(call, "")
	events := json.NewDecoder(answer.body)
	await = func(want string) {
		u.t.Helper()
		for {
			var event json.RawMessage
			if err := events.Decode(&event); err != nil {
				u.t.Fatalf("no event %s: %v", want, err)
			}
			if u.validate(call, answer.schema, event); u.holds(event, want) {
				return
			}
		}
	}
	await(start)
	return await
}
