// Package probe deals with the health checks of load balancers and monitors. They
// send no login, often no Host, and leave in the middle of a handshake. None of
// that is a fault, and it happens every few seconds, so it stays out of the log.
package probe

import (
	"io"
	"net/http"
)

// The paths of the checks. Many balancers ask for the root unless they are told otherwise.
const (
	rootPath  = "/"
	alivePath = "/healthz"
	readyPath = "/readyz"
)

// Asks reports whether a request is a health check. HAProxy's default method is OPTIONS.
func Asks(r *http.Request) bool {
	return (r.URL.Path == rootPath || r.URL.Path == alivePath || r.URL.Path == readyPath) &&
		(r.Method == http.MethodGet || r.Method == http.MethodHead || r.Method == http.MethodOptions)
}

// Answer answers a health check on a port that is open to clients. Why the broker
// is not ready is only for the operators' server to say.
func Answer(w http.ResponseWriter, r *http.Request, ready func() error) {
	w.Header().Set("Cache-Control", "no-store")
	if r.URL.Path != alivePath && ready() != nil {
		http.Error(w, "not ready", http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = io.WriteString(w, "ok\n")
}
