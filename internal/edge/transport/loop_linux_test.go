package transport_test

import (
	"encoding/json"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestOnOneCoreInputOfTwoReadsTakesOneCommit(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	broker := mqtttest.Start(t)
	broker.Connect(mqtttest.V311, "absent", mqtttest.Persistent).Subscribe(1, "t").Disconnect()
	publisher := broker.Connect(mqtttest.V311, "publisher")
	commits := func() uint64 {
		var status api.Status
		_, answer := broker.Request(http.MethodGet, "/api/v1/status", "")
		if err := json.Unmarshal([]byte(answer), &status); err != nil {
			t.Fatal(err)
		}
		return status.Commits
	}
	const count = 70
	var burst []byte
	for id := range byte(count) {
		burst = append(burst, mqtttest.Frame(0x32, "\x00\x01t\x00"+string([]byte{id + 1})+strings.Repeat("x", 1000))...)
	}

	// The scheduler may part any one burst, or join it by chance.
	inARow := 0
	mqtttest.Eventually(t, "five bursts in a row with one commit each", func() bool {
		before := commits()
		publisher.SendBytes(burst)
		for range count {
			mqtttest.Expect[*packets.Puback](publisher)
		}
		if inARow++; commits() != before+1 {
			inARow = 0
		}
		return inARow == 5
	})
}
