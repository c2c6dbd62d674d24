package cluster

import (
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

const password = "s3cr3t/@?&: word"

func guarded(t *testing.T) redistest.Access {
	return redistest.Access{Password: password, Certificate: redistest.NewCertificate(t)}
}

// rideOut disturbs Redis under two busy nodes, which must lose nothing. Primary
// returns a server on which to publish.
func rideOut(t *testing.T, url string, primary func() *redistest.Server, disturbances ...func()) {
	t.Helper()
	heard := &audience{}
	nodes := startAll(t, heard.options(url, "a", usualLease, "news/#"), heard.options(url, "b", usualLease, "news/#"))
	a, b := nodes[0], nodes[1]
	flows := startDuplex(t, a, b)
	for _, disturb := range disturbances {
		disturb()
		// Nothing is relayed between the end of one lease and the next renewal.
		a.renews()
		b.renews()
		checkChannels(t, heard, primary(), a, b)
		flows.advance()
		a.tells(b)
	}
	flows.finish()
	a.healthy()
	b.healthy()
	b.Close()
	a.sees(b, Down)
	if strings.Contains(a.book.String()+b.book.String(), "s3cr3t") {
		t.Error("the log has the password")
	}
}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	redis := guarded(t).StartSentinel(t)
	_ = refused(t, named(strings.Replace(redis.URL(), "/heirmq?", "/other?", 1), "a", usualLease), "No such master")
	_ = refused(t, named(strings.Replace(redis.URL(), "s3cr3t", "wrong", 1), "a", usualLease), "WRONGPASS")
	_ = refused(t, named(strings.Replace(redis.URL(), "=s3cr3t", "=wrong", 1), "a", usualLease), "WRONGPASS")
	rideOut(t, redis.URL(), func() *redistest.Server { return redis.Primary }, func() {
		redis.Failover()
		// Until the nodes have moved, they publish where nobody listens.
		eventually(t, "the nodes to leave the old primary", func() bool {
			return !strings.Contains(redis.Replica.Do("CLIENT", "LIST"), "cmd=eval")
		})
	})
}

func TestSentinelPrimaryKilled(t *testing.T) {
	t.Parallel()
	redis := redistest.StartSentinel(t)
	rideOut(t, redis.URL(), func() *redistest.Server { return redis.Primary }, redis.KillPrimary)
}

func TestClusterSlotMoves(t *testing.T) {
	t.Parallel()
	redis := guarded(t).StartCluster(t)
	_ = refused(t, named(redis.Primaries[0].URL(), "a", usualLease), "takes a redis+cluster:// URL")
	_ = refused(t, named(strings.Replace(redis.URL(), "s3cr3t", "wrong", 1), "a", usualLease), "WRONGPASS")
	move := func() {
		if moved := redis.MoveSlots(); moved < 3 {
			t.Fatalf("only %d slots hold keys", moved)
		}
	}
	rideOut(t, redis.URL(), func() *redistest.Server { return redis.Primaries[0] }, move, move)
}

func TestPrimaryThatIsReadOnlyForAWhile(t *testing.T) {
	t.Parallel()
	redis, gone := redistest.Start(t), redistest.Start(t)
	gone.Kill()
	a, b := pair(t, redis.URL(), redis.URL(), usualLease)
	flows := startDuplex(t, a, b)
	host, port, _ := strings.Cut(gone.Address(), ":")
	redis.Do("REPLICAOF", host, port)
	a.reports(backplane.ErrBusy)
	redis.Do("REPLICAOF", "NO", "ONE")
	flows.advance()
	flows.finish()
}

func TestTLSPasswordsAndRefusals(t *testing.T) {
	t.Parallel()
	access := guarded(t)
	secure, plain := access.Start(t), redistest.Start(t, "--rename-command", "CONFIG", "")
	rideOut(t, strings.Replace(secure.URL(), "?", "/3?", 1), func() *redistest.Server { return secure }, func() {})
	if keyspace := secure.Do("INFO", "keyspace"); !strings.Contains(keyspace, "db3:") || strings.Contains(keyspace, "db0:") {
		t.Errorf("want keys in database 3 only: %s", keyspace)
	}
	start(t, named(plain.URL(), "a", shortLease))

	_, options, _ := strings.Cut(secure.URL(), "?")
	for url, reason := range map[string]string{
		"rediss://:s3cr3t-not@" + secure.Address() + "?" + options: "WRONGPASS",
		"rediss://" + secure.Address() + "?" + options:             "NOAUTH",
		"rediss://:s3cr3t@" + secure.Address():                     "certificate",
		"rediss://" + secure.Address() + "?ca=" + t.TempDir():      "reading the Redis URL's ca",
		plain.URL() + "/99":                  "DB index is out of range",
		plain.URL() + "?timeout=1":           `unknown option "timeout"`,
		"redis+cluster://" + plain.Address(): "cannot use this Redis",
	} {
		if err := refused(t, named(url, "b", usualLease), reason); strings.Contains(err.Error(), "s3cr3t") {
			t.Errorf("the password is in %q", err)
		}
	}
}
