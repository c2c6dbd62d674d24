package e2e

import (
	"net/http"
	"os"
	"runtime"
	"syscall"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// openDescriptors is always 0 where there is no /proc.
func openDescriptors() int {
	entries, _ := os.ReadDir("/proc/self/fd")
	return len(entries)
}

func TestShutdownTellsEveryClientAndLeavesNothingRunning(t *testing.T) {
	mqtttest.Start(t).Stop() // the runtime and libraries start some things once
	goroutines, descriptors := runtime.NumGoroutine(), openDescriptors()
	t.Run("broker", func(t *testing.T) {
		broker := startOnEveryTransport(t)
		var clients []*mqtttest.Client
		for _, url := range broker.Listeners {
			broker.dial(url, v5) // it never sends CONNECT, reads or closes
			for _, version := range []mqtttest.Version{v311, v5} {
				clients = append(clients, broker.dial(url, version).Connect(url+version.String(), mqtttest.Persistent))
			}
		}
		broker.StopWhile(func() {
			for _, c := range clients {
				c.ExpectDisconnect(packets.DisconnectServerShuttingDown)
			}
		})
	})
	mqtttest.Eventually(t, "every goroutine to end", func() bool { return runtime.NumGoroutine() <= goroutines })
	mqtttest.Eventually(t, "every descriptor to be closed", func() bool { return openDescriptors() <= descriptors })
}

func TestAClientThatIsBehindIsStillToldWhyItIsClosed(t *testing.T) {
	onEachTransport(t, func(t *testing.T, broker *everyTransport, url string) {
		c := broker.dial(url, v5).Connect("behind").Subscribe(0, "t")
		c.SendBytes(append(v5.Encode(&packets.Publish{Topic: "t", Payload: make([]byte, 400_000)}), mqtttest.Frame(0, "")...))
		expectSame(t, "the payload's size", len(c.Receive().Payload), 400_000)
		c.ExpectDisconnect(malformed)
	})
}

func TestTheCommandIsHealthyUntilSIGTERMEndsItCleanly(t *testing.T) {
	if t.Parallel(); runtime.GOOS == "windows" {
		t.Skip("Windows has no SIGTERM")
	}
	server := mqtttest.Serve(t)
	for _, path := range []string{"/healthz", "/readyz"} {
		status, _ := server.Request("GET", path, "")
		expectSame(t, path, status, http.StatusOK)
	}
	c := server.Connect(v5, "c", mqtttest.Persistent).Subscribe(1, "t")
	c.Publish("t", "unacknowledged", 1)
	c.Receive()
	server.Signal(syscall.SIGTERM)
	c.ExpectDisconnect(packets.DisconnectServerShuttingDown)
	server.Succeed()

	server.Restart()
	server.Connect(v5, "c", mqtttest.Persistent).Take("t", "unacknowledged")
}
