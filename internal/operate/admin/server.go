// Package admin is the HTTP server for operators: the API, the dashboard, the
// health checks and the metrics.
package admin

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/access/tlsconfig"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/edge/probe"
	"github.com/heirmq/heirmq/internal/operate/audit"
	"github.com/heirmq/heirmq/internal/operate/dashboard"
)

// A Broker is what the API shows and steers.
type Broker interface {
	Ready() error
	audit.Table
	tokenKeeper
	nodes
	clients
	bans
	accounts
	messages
	deadLetters
	successions
	tags
}

// Options connect a server to its node. The functions are called anew for each
// request, because a reload or a disk failure changes what they return.
type Options struct {
	Broker func() Broker
	// Status is that of this node alone.
	Status func() api.Status
	// Backup writes an archive of the node's store or, in a cluster, of every node's.
	Backup func(context.Context, io.Writer) error
	// Dial opens an MQTT connection that has every right.
	Dial     func() (net.Conn, error)
	Access   func() *Access
	Webhooks Webhooks
	Bridges  func() Bridges
	// Node is the broker's name. AuditFile is as in [audit.Options].
	Node, AuditFile string
	Version         string
	// Expiries, if set, returns when the TLS files run out.
	Expiries func() []tlsconfig.Expiry
	Log      *slog.Logger
	// StaleFiles, if set, reports whether files have changed and cannot be loaded.
	StaleFiles func() bool
	// AllowControlCharacters reports whether a client id may hold them.
	AllowControlCharacters func() bool
}

const (
	headerTimeout = 10 * time.Second
	// stallTimeout bounds the reading of a request, each write of an answer, and
	// the rest between requests.
	stallTimeout = time.Minute
)

// A Server answers operators on one listener.
type Server struct {
	options Options
	routes  []route
	trail   *audit.Trail
	http    *http.Server
	stop    context.CancelFunc
	running sync.WaitGroup
	watches atomic.Int32
}

// Serve answers on listener until Close. For HTTPS, that yields connections before their handshake.
func Serve(listener net.Listener, options Options) *Server {
	stopping, stop := context.WithCancel(context.Background())
	s := &Server{options: options, stop: stop}
	s.routes = s.allRoutes()
	s.trail = audit.Open(audit.Options{
		Table: func() audit.Table { return options.Broker() }, File: options.AuditFile, Node: options.Node, Log: options.Log,
		Secrets: func() []string { return options.Access().secrets() },
	})
	s.http = &http.Server{
		Handler:           http.HandlerFunc(s.serve),
		BaseContext:       func(net.Listener) context.Context { return stopping },
		ConnState:         s.track,
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       stallTimeout,
		ErrorLog:          slog.NewLogLogger(options.Log.Handler(), slog.LevelInfo),
	}
	s.running.Go(func() {
		_ = s.http.Serve(probe.Listener{Listener: listener, HandshakeTimeout: headerTimeout, Log: options.Log})
	})
	return s
}

// track lets Close wait for the handlers, which net/http does only for a
// shutdown that no trace or backup may hold up.
func (s *Server) track(_ net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		s.running.Add(1)
	case http.StateClosed:
		s.running.Done()
	}
}

// Close ends the requests that are under way, and waits for them.
func (s *Server) Close() error {
	s.stop()
	defer s.trail.Close()
	defer s.running.Wait()
	return s.http.Close()
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	broker := s.options.Broker()
	c := &call{Request: r, out: w, catchUp: broker.CatchUp, allowsControls: s.options.AllowControlCharacters}
	c.broker = func() Broker { c.beginEntry(); return broker }
	c.webhooks = func() Webhooks { c.beginEntry(); return s.options.Webhooks }
	c.bridges = func() Bridges { c.beginEntry(); return s.options.Bridges() }
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	if err := s.answer(c); err != nil {
		c.fail(err)
	}
}

func (s *Server) answer(c *call) error {
	if file, found := dashboard.Find(c.URL.Path); found && (c.Method == http.MethodGet || c.Method == http.MethodHead) {
		return sendDashboard(c, file, s.options.Access())
	}
	if probe.Asks(c.Request) && c.URL.Path == "/" {
		return checkReady(c)
	}
	found, notFound := s.find(c)
	if found.public {
		return found.handle(c)
	}
	var err error
	if c.caller, err = s.admit(c.Request, found); err != nil {
		s.auditRefusal(c, found, err)
		return err
	}
	if notFound != nil {
		return notFound
	}
	request := c.Request
	c.recheck = func() error {
		_, err := s.admit(request, found)
		return err
	}
	if kind := found.auditKind(); kind != "" {
		return s.audited(c, kind, found.run)
	}
	return found.run(c)
}

func (r *route) run(c *call) error {
	if err := c.readQuery(r.query); err != nil {
		return err
	}
	if err := c.checkVisible(*r); err != nil {
		return err
	}
	return r.handle(c)
}
