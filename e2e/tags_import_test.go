package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// A large batch is prepared beside the live table, which must lose nothing meanwhile.
func TestLargeTagBatchKeepsEditsMadeMeanwhile(t *testing.T) {
	t.Parallel()
	const rows = 20_000
	broker := mqtttest.Start(t, func(cfg *heirmq.Config) { cfg.ClientTagKeys = []string{"region"} })
	worker := broker.Connect(mqtttest.V5, "worker").Subscribe(1, "$tag/region/readings")
	batch := []string{`"worker":{"region":"north"}`}
	for i := range rows {
		batch = append(batch, fmt.Sprintf(`"listed-%d":{"region":"south"}`, i))
	}
	var importing sync.WaitGroup
	imported := make(chan int, 1)
	importing.Go(func() {
		status, _ := broker.Request("POST", "/api/v1/tags", "{"+strings.Join(batch, ",")+"}")
		imported <- status
	})
	defer importing.Wait()

	var last *mqtttest.Client
	arrivals := 0
	for ; last == nil || len(imported) == 0; arrivals++ {
		if last != nil {
			last.Close()
		}
		last = broker.Connect(mqtttest.V5, fmt.Sprint("arrival-", arrivals), func(c *packets.Connect) {
			c.Properties.User = []packets.User{{Key: "heir-tag", Value: "region=north"}}
		})
	}
	if status := <-imported; status != http.StatusNoContent {
		t.Fatalf("the batch was answered with %d", status)
	}
	last.Publish("readings", "tagged", 1)
	worker.Take("readings", "tagged")
	total := fmt.Sprintf(`"tagged_clients":%d,`, 1+rows+arrivals)
	awaitStored(t, &broker.Endpoints, "/api/v1/status", total)
	broker.Restart()
	awaitStored(t, &broker.Endpoints, "/api/v1/status", total)
}
