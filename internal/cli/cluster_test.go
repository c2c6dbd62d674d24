package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

func TestClusterStatusSaysWhenItMayBeOutOfDate(t *testing.T) {
	redis := redistest.Start(t)
	o, _ := operate(t, func(c *heirmq.Config) { c.Cluster, c.Node, c.Lease = redis.URL(), "a", time.Second })
	if cluster := runJSON[api.Cluster](o, "cluster", "status"); cluster.Problem != "" {
		t.Errorf("got %+v", cluster)
	}

	redis.Kill()
	mqtttest.Eventually(t, "the list to come with a warning", func() bool {
		status, stdout, stderr := o.try("cluster", "status")
		return status == 1 && strings.Contains(stdout, "NODE") && strings.Contains(stderr, "may be out of date") && strings.Contains(stderr, "Redis")
	})
	if status, stdout, _ := o.try("cluster", "status", "--json"); status != 1 || !strings.Contains(stdout, `"problem":"`) {
		t.Errorf("status %d, stdout %q", status, stdout)
	}
}
