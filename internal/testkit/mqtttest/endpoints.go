package mqtttest

import (
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
)

// Endpoints are the ways into a running broker. They change when it restarts.
type Endpoints struct {
	t testing.TB
	// Listeners are the URLs of all its listeners, in the order given.
	Listeners []string
	// HTTP is the base URL of the operators' server.
	HTTP string
	// Web is that of the applications' server, if it is on.
	Web string
	// data is the data folder.
	data string

	// cluster is nil for one node. With it, the fields above are the first node's.
	cluster *rotation
}

// A rotation hands out a cluster's nodes in turn. API requests and MQTT clients are
// counted apart, so that polling the API does not change which node a client gets.
type rotation struct {
	nodes                              []*Endpoints
	connections, requests, webRequests atomic.Uint32
	lastPublisher                      atomic.Pointer[Client]
}

func (r *rotation) next(turns *atomic.Uint32) *Endpoints {
	return r.nodes[(turns.Add(1)-1)%uint32(len(r.nodes))]
}

func joinEndpoints(nodes []*Endpoints) Endpoints {
	joined := *nodes[0]
	if len(nodes) > 1 {
		joined.cluster = &rotation{nodes: nodes}
	}
	return joined
}

// Nodes returns each node by itself. A broker that stands alone is one.
func (e *Endpoints) Nodes() []*Endpoints {
	if e.cluster == nil {
		return []*Endpoints{e}
	}
	return e.cluster.nodes
}

// Settle returns once every node has acted on all that any node had done. Only
// then is a message known to be with its subscribers, and ahead of the next one
// from another publisher. A single node is always settled.
func (e *Endpoints) Settle() {
	e.t.Helper()
	if e.cluster == nil {
		return
	}
	// The later rounds are for what the first sets off, such as a session's move.
	for range 4 {
		for _, node := range e.cluster.nodes {
			// A read waits for the other nodes as a write does, and costs no audit entry's sync.
			if status, answer := node.Request(http.MethodGet, "/api/v1/clients/settle/tags", ""); status != http.StatusOK {
				e.t.Fatalf("a read was answered with %d %s", status, answer)
			}
		}
	}
}

// AwaitReady waits until /readyz says so on every node.
func (e *Endpoints) AwaitReady() {
	e.t.Helper()
	for _, node := range e.Nodes() {
		Eventually(e.t, node.HTTP+" to be ready", func() bool {
			status, _ := node.Request(http.MethodGet, "/readyz", "")
			return status == http.StatusOK
		})
	}
}

// URL says where the next client should connect. Tests ask anew for each
// client, so that a cluster can hand out its nodes in turn.
func (e *Endpoints) URL() string {
	if e.cluster != nil {
		e = e.cluster.next(&e.cluster.connections)
	}
	return e.Listeners[0]
}

// HostPort is [Endpoints.URL] in two parts, for programs that want it so.
func (e *Endpoints) HostPort() (host, port string) {
	e.t.Helper()
	address, err := url.Parse(e.URL())
	Check(e.t, err)
	return address.Hostname(), address.Port()
}

// Address is [Endpoints.URL] without its scheme.
func (e *Endpoints) Address() string {
	e.t.Helper()
	return net.JoinHostPort(e.HostPort())
}

// Dial opens a connection and sends nothing.
func (e *Endpoints) Dial(version Version) *Client {
	e.t.Helper()
	return e.Adopt(Dial(e.t, e.URL(), nil), version)
}

// Adopt is [NewClient] for a connection to this broker.
func (e *Endpoints) Adopt(conn net.Conn, version Version) *Client {
	c := NewClient(e.t, conn, version)
	c.broker = e
	return c
}

// Connect returns a client that the broker has accepted.
func (e *Endpoints) Connect(version Version, clientID string, options ...Option) *Client {
	e.t.Helper()
	return e.Dial(version).Connect(clientID, options...)
}

// AdminToken returns the token that the broker has made for itself, or nothing.
func (e *Endpoints) AdminToken() string {
	token, _ := os.ReadFile(filepath.Join(e.data, "admin-token"))
	return strings.TrimSpace(string(token))
}

// Authorize adds that token to a request's header, unless it has an Authorization.
func (e *Endpoints) Authorize(header http.Header) {
	if token := e.AdminToken(); token != "" && header["Authorization"] == nil {
		header.Set("Authorization", "Bearer "+token)
	}
}

// Request calls the operators' HTTP server, with [Endpoints.AdminToken]. A body is sent as JSON.
func (e *Endpoints) Request(method, path, body string) (status int, answer string) {
	e.t.Helper()
	if e.cluster != nil {
		e = e.cluster.next(&e.cluster.requests)
	}
	request, err := http.NewRequest(method, e.HTTP+path, strings.NewReader(body))
	Check(e.t, err)
	request.Close = true
	e.Authorize(request.Header)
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
