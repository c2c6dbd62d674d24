package redistest

import (
	"slices"
	"strings"
)

// AddUser creates a user with the given ACL rules on each server. It returns the URL, which
// must have no login, with that user's.
func AddUser(url, rules string, servers ...*Server) string {
	for _, s := range servers {
		s.t.Helper()
		s.Do(slices.Concat([]string{"ACL", "SETUSER", "heirmq", "reset", "on", ">secret"}, strings.Fields(rules))...)
	}
	return strings.Replace(url, "://", "://heirmq:secret@", 1)
}

// Watcher returns the sentinel itself.
func (s *Sentinel) Watcher() *Server { return s.sentinel }
