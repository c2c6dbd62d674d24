package mqtttest

import (
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
)

// Endpoints are the ways into a running broker. They change when it restarts.
type Endpoints struct {
	t testing.TB
	// Listeners are the URLs of all its listeners, in the order given.
	Listeners []string
	// HTTP is the base URL of the operators' server.
	HTTP string
}

// URL says where the next client should connect. Tests ask anew for each
// client, so that a cluster can hand out its nodes in turn.
func (e *Endpoints) URL() string { return e.Listeners[0] }

// HostPort is [Endpoints.URL] in two parts, for programs that want it so.
func (e *Endpoints) HostPort() (host, port string) {
	e.t.Helper()
	address, err := url.Parse(e.URL())
	Check(e.t, err)
	return address.Hostname(), address.Port()
}

// Dial opens a connection and sends nothing.
func (e *Endpoints) Dial(version Version) *Client {
	e.t.Helper()
	return NewClient(e.t, Dial(e.t, e.URL(), nil), version)
}

// Connect returns a client that the broker has accepted.
func (e *Endpoints) Connect(version Version, clientID string, options ...Option) *Client {
	e.t.Helper()
	return e.Dial(version).Connect(clientID, options...)
}

// Request calls the operators' HTTP server. A body is sent as JSON.
func (e *Endpoints) Request(method, path, body string) (status int, answer string) {
	e.t.Helper()
	request, err := http.NewRequest(method, e.HTTP+path, strings.NewReader(body))
	Check(e.t, err)
	request.Close = true
	if body != "" {
		request.Header.Set("Content-Type", "application/json")
	}
	response, err := (&http.Client{Timeout: Patience}).Do(request)
	Check(e.t, err)
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	Check(e.t, err)
	return response.StatusCode, string(text)
}
