package redistest

import (
	"fmt"
	"net/url"
	"strings"
	"testing"
)

const primaryName = "heirmq"

// A Sentinel is a primary, its replica, and one sentinel that watches them.
type Sentinel struct {
	// Primary and Replica change places at a failover.
	Primary, Replica *Server
	sentinel         *Server
}

// StartSentinel returns once the sentinel is able to fail over.
func StartSentinel(t testing.TB) *Sentinel {
	t.Helper()
	return Access{}.StartSentinel(t)
}

// StartSentinel is [StartSentinel] with a password, TLS or both, on all three.
func (a Access) StartSentinel(t testing.TB) *Sentinel {
	t.Helper()
	s := &Sentinel{Primary: a.Start(t)}
	// A sentinel asks for replicas as it starts, and then only every ten seconds.
	s.Replica = s.Primary.StartReplica()
	s.sentinel = a.start(t, func() string {
		config := fmt.Sprintf("sentinel monitor %s 127.0.0.1 %d 1\nsentinel down-after-milliseconds %[1]s 1000\n"+
			"sentinel failover-timeout %[1]s 5000\n", primaryName, s.Primary.port)
		if a.Password != "" {
			config += fmt.Sprintf("sentinel auth-pass %s %q\n", primaryName, a.Password)
		}
		return config
	}, "--sentinel")
	eventually(t, "the sentinel to find the replica", func() bool {
		return strings.Contains(s.sentinel.Do("SENTINEL", "REPLICAS", primaryName), "master-link-status\nok")
	})
	return s
}

// URL returns what a broker needs to reach the primary of the moment.
func (s *Sentinel) URL() string {
	options := url.Values{}
	if password := s.sentinel.access.Password; password != "" {
		options.Set("sentinel_password", password)
	}
	return s.sentinel.access.url("+sentinel", s.sentinel.Address()+"/"+primaryName, options)
}

// Do runs a command on the primary, as [Server.Do] does.
func (s *Sentinel) Do(args ...string) string {
	s.sentinel.t.Helper()
	return s.Primary.Do(args...)
}

// Failover has the replica promoted, and waits for that. The old primary goes on
// taking writes, and loses them, until the sentinel demotes it some ten seconds
// later. A second Failover waits for that.
func (s *Sentinel) Failover() {
	s.sentinel.t.Helper()
	eventually(s.sentinel.t, "the sentinel to begin a failover", func() bool {
		_, err := s.sentinel.Try("SENTINEL", "FAILOVER", primaryName)
		return err == nil
	})
	s.awaitPromotion()
}

// KillPrimary kills the primary, and waits until the replica has taken its place.
func (s *Sentinel) KillPrimary() {
	s.sentinel.t.Helper()
	s.Primary.Kill()
	s.awaitPromotion()
}

func (s *Sentinel) awaitPromotion() {
	s.sentinel.t.Helper()
	eventually(s.sentinel.t, "the replica to be promoted", func() bool {
		return strings.Join(s.sentinel.List("SENTINEL", "GET-MASTER-ADDR-BY-NAME", primaryName), ":") == s.Replica.Address()
	})
	s.Primary, s.Replica = s.Replica, s.Primary
}
