package mqtttest

import (
	"crypto/rand"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"
)

// The variables by which [Spread] instructs the test binary that it runs.
const (
	spreadVariable  = "HEIRMQ_TEST_SPREAD"
	commandVariable = "HEIRMQ_TEST_COMMAND"
)

const (
	spreadNodes = 3
	// spreadLease outlasts any stall of a busy machine. Processes keep the
	// default, since one that is killed and started again waits for its lease.
	spreadLease = 30 * time.Second
)

// spreadRedis is the URL of the Redis that every test shares; empty unless
// [Spread] has started this process.
func spreadRedis() string { return os.Getenv(spreadVariable) }

// Spread runs this binary's tests again, as far as they match a -run pattern,
// with every broker of [Start] and [Serve] a cluster of three nodes on the given
// Redis. Each connection and each API call then goes to the next node.
func Spread(t *testing.T, redisURL, pattern string) {
	t.Helper()
	again := exec.CommandContext(t.Context(), os.Args[0], "-test.run", pattern, fmt.Sprint("-test.v=", testing.Verbose()),
		"-test.parallel", flag.Lookup("test.parallel").Value.String())
	if deadline, set := t.Deadline(); set {
		// Its own timeout shows where it hangs; this process's would not.
		again.Args = append(again.Args, "-test.timeout", (time.Until(deadline) * 9 / 10).String())
	}
	again.Env = append(os.Environ(), spreadVariable+"="+redisURL, commandVariable+"="+Command(t).Path)
	again.Stdout, again.Stderr = t.Output(), t.Output()
	Check(t, again.Run())
}

// OneProcess keeps a test out of [Spread], for a reason.
func OneProcess(t testing.TB, reason string) {
	t.Helper()
	if spreadRedis() != "" {
		t.Skip("not for a cluster: " + reason)
	}
}

// followLastPublisher lets the cluster settle whenever another client begins to publish.
// One node keeps the order between different publishers and a cluster does not, and tests
// that were written for one node rely on it.
func (c *Client) followLastPublisher() {
	c.t.Helper()
	if spreadRedis() == "" || c.broker == nil || c.broker.cluster == nil {
		return
	}
	if last := c.broker.cluster.lastPublisher.Swap(c); last != nil && last != c {
		c.broker.Settle()
	}
}

func newClusterName() string { return "test-" + rand.Text() }

// nodeName goes from a to z, and on with a1.
func nodeName(index int) string {
	const letters = 26
	name := string(rune('a' + index%letters))
	if index >= letters {
		name += fmt.Sprint(index / letters)
	}
	return name
}
