// Package web is the HTTP server for applications: it publishes what they post,
// and streams what they subscribe to. It owns the routes, the rules on origins and
// the limits on connections, requests and bodies. The sessions belong to the broker.
package web

import (
	"context"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/edge/lobby"
	"github.com/heirmq/heirmq/internal/edge/probe"
	"github.com/heirmq/heirmq/internal/edge/websession"
)

// Settings are what a reload may change.
type Settings struct {
	// Loopback is set if only this machine can reach the listener.
	Loopback bool
	// Origins are spelled as browsers send them.
	Origins []string
	// PublicHost is the name under which a proxy offers the server, or empty.
	PublicHost string
	// MachineName is this machine's host name, or empty.
	MachineName string
	// ChecksLogins is set if a caller's user name has been proved, not merely given.
	ChecksLogins bool
	// Replaced is closed once a reload has put other settings in force.
	Replaced <-chan struct{}

	MaxConnections, MaxRequests    int64
	MaxBodyBytes, MaxBufferedBytes int64
	Timeout, KeepAlive             time.Duration
}

// Options connect a server to its node. The functions are called anew for each
// request, because a reload or a disk failure changes what they return.
type Options struct {
	Sessions func() *websession.Sessions
	Settings func() *Settings
	Log      *slog.Logger
}

const (
	headerTimeout = 10 * time.Second
	idleTimeout   = 2 * time.Minute
	// maxHeaderBytes has room for the longest topic, percent-encoded.
	maxHeaderBytes = 256 << 10
	// closeTimeout is how long the requests under way have to be answered.
	closeTimeout = time.Second
)

// A handler either answers a request, or returns why it cannot.
type handler func(http.ResponseWriter, *http.Request, *Settings) error

// A Server answers applications on one listener.
type Server struct {
	options Options
	// routes are by path, and then by method.
	routes map[string]map[string]handler
	http   *http.Server

	connections, requests, bufferedBytes gauge
	patience                             patience
	listener                             net.Listener
	running                              sync.WaitGroup
}

// New returns a server that does not listen yet.
func New(options Options) *Server {
	s := &Server{options: options}
	s.routes = map[string]map[string]handler{
		"/publish": {
			http.MethodPost:   s.counted(s.publish),
			http.MethodGet:    s.counted(s.askSequence),
			http.MethodDelete: s.counted(s.endSequence),
		},
		"/subscribe": {http.MethodGet: s.subscribe, http.MethodDelete: s.counted(s.unsubscribe)},
	}
	s.http = &http.Server{
		Handler:           http.HandlerFunc(s.serve),
		ConnState:         s.track,
		ConnContext:       withLease,
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          slog.NewLogLogger(options.Log.Handler(), slog.LevelInfo),
	}
	return s
}

// Mount gives GET and POST of a path to a handler that calls [Server.Login]
// itself. The server's rules on origins and its limits apply. Call it before Serve.
func (s *Server) Mount(path string, mounted http.Handler) {
	serve := s.counted(func(w http.ResponseWriter, r *http.Request, settings *Settings) error {
		limited := s.limitBody(r, settings, parsedCopies)
		defer limited.release()
		ctx, cancel := context.WithTimeout(r.Context(), 2*settings.Timeout)
		defer cancel()
		if err := s.awaitMemory(ctx, r); err != nil {
			return err
		}
		r = r.WithContext(ctx) // a copy, so net/http still has the body that it made
		r.Body = limited
		mounted.ServeHTTP(w, r)
		return nil
	})
	s.routes[path] = map[string]handler{http.MethodGet: serve, http.MethodPost: serve}
}

// Serve answers until Close on a listener that comes from [lobby.Listen].
func (s *Server) Serve(listener net.Listener) {
	s.listener = listener
	s.running.Go(func() {
		_ = s.http.Serve(probe.Listener{Listener: listener, HandshakeTimeout: headerTimeout, Log: s.options.Log})
	})
}

// track limits the connections, and lets Close wait for their handlers.
func (s *Server) track(conn net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		s.running.Add(1)
		if s.connections.Add(1) > s.options.Settings().MaxConnections {
			_ = conn.Close()
		}
	case http.StateIdle:
		if !lobby.Of(probe.Unwrap(conn)).Begin() {
			_ = conn.Close()
		}
	case http.StateClosed:
		s.connections.Add(-1)
		s.running.Done()
	}
}

type leaseKey struct{}

func withLease(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, leaseKey{}, lobby.Of(probe.Unwrap(conn)))
}

// leaseOf returns a request's connection, as max-memory knows it.
func leaseOf(r *http.Request) *lobby.Conn { return r.Context().Value(leaseKey{}).(*lobby.Conn) }

// StopListening refuses new connections. Streams go on until the broker closes,
// so that it does not take their end for their clients' failure.
func (s *Server) StopListening() { _ = s.listener.Close() }

// Close lets the last answers out, and waits for the handlers. Close the broker first,
// since that is what ends the streams.
func (s *Server) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	_ = s.http.Shutdown(ctx)
	_ = s.http.Close()
	s.running.Wait()
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	leaseOf(r).EndHeader()
	settings := s.options.Settings()
	// Reading, the broker's work and writing each get the timeout.
	now, control := time.Now(), http.NewResponseController(w)
	if r.ContentLength != 0 { // net/http lifts the deadline at the body's end
		_ = control.SetReadDeadline(now.Add(settings.Timeout))
	}
	_ = control.SetWriteDeadline(now.Add(3 * settings.Timeout))
	if err := s.answer(w, r, settings); err != nil {
		fail(w, err)
	}
}

func (s *Server) answer(w http.ResponseWriter, r *http.Request, settings *Settings) error {
	if probe.Asks(r) {
		probe.Answer(w, r, s.options.Sessions().Broker().Ready)
		return nil
	}
	if err := checkSource(w.Header(), r, settings); err != nil {
		return err
	}
	route := s.routes[r.URL.Path]
	if handle := route[r.Method]; handle != nil {
		return handle(w, r, settings)
	}
	if route == nil {
		return api.Problemf(http.StatusNotFound, "there is no route %.200q; this server has %s", r.URL.Path, sortedKeys(s.routes))
	}
	methods := sortedKeys(route)
	w.Header().Set("Allow", methods)
	if r.Method != http.MethodOptions {
		return api.Problemf(http.StatusMethodNotAllowed, "this route takes %s", methods)
	}
	answerPreflight(w, r, methods)
	return nil
}

func sortedKeys[V any](table map[string]V) string {
	return strings.Join(slices.Sorted(maps.Keys(table)), ", ")
}

// counted holds a handler to the limit on requests under way.
func (s *Server) counted(handle handler) handler {
	return func(w http.ResponseWriter, r *http.Request, settings *Settings) error {
		if !s.requests.take(1, settings.MaxRequests) {
			return api.Problemf(http.StatusServiceUnavailable, "the limit of %d requests under way is reached", settings.MaxRequests)
		}
		defer s.requests.Add(-1)
		return handle(w, r, settings)
	}
}

// A gauge is how much of something is in use.
type gauge struct{ atomic.Int64 }

func (g *gauge) take(amount, limit int64) bool {
	if g.Add(amount) <= limit {
		return true
	}
	g.Add(-amount)
	return false
}
