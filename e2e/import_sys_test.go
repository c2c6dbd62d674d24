package e2e

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// sysFigures has the latest payload of each topic under $SYS/broker/.
type sysFigures map[string]string

func (f sysFigures) number(name string) float64 {
	n, _ := strconv.ParseFloat(f[name], 64)
	return n
}

// follow reads reports until the figures are as wanted.
func (f sysFigures) follow(t *testing.T, watcher *mqtttest.Client, wanted func(last *mqtttest.Message) bool) {
	t.Helper()
	for deadline := time.Now().Add(mqtttest.Patience); time.Now().Before(deadline); {
		m := watcher.Receive()
		if f[strings.TrimPrefix(m.Topic, "$SYS/broker/")] = m.Text(); wanted(m) {
			return
		}
	}
	t.Fatalf("the figures are %q", f)
}

// playForSys does the same on either broker, and checks the figures on which they must agree, and its own.
func playForSys(t *testing.T, url string, own sysFigures) sysFigures {
	connect := func(id string, options ...mqtttest.Option) *mqtttest.Client {
		return mqtttest.NewClient(t, mqtttest.Dial(t, url, nil), v5).Connect(id, options...)
	}
	connect("brief", mqtttest.Expiry(1)).Disconnect()
	connect("away", mqtttest.Persistent).Subscribe(1, "queued").Disconnect()
	plain, member := connect("plain").Subscribe(0, "live", "burst"), connect("member").Subscribe(1, "$share/g/live")
	other := connect("other").Subscribe(0, "burst")
	publisher := connect("publisher")
	publisher.Retain("kept", "replaced", 1)
	publisher.Retain("kept", "12", 1)
	publisher.Publish("live", "12345", 1)
	plain.Take("live", "12345")
	member.Take("live", "12345")
	for range 3 {
		publisher.Publish("queued", "1234", 1)
	}
	var burst []packets.Packet
	for _, payload := range []string{"1", "12", "123"} {
		burst = append(burst, &packets.Publish{Topic: "burst", Payload: []byte(payload), Properties: new(packets.Properties)})
	}
	publisher.Send(burst...)
	for _, payload := range []string{"1", "12", "123"} {
		plain.Take("burst", payload)
		other.Take("burst", payload)
	}

	// Each report of the bytes sent adds to them.
	f, sent := sysFigures{}, 2*5+2*6
	watcher := connect("watcher").Subscribe(0, "$SYS/broker/publish/bytes/sent")
	f.follow(t, watcher, func(m *mqtttest.Message) (agrees bool) {
		agrees, sent = m.Text() == strconv.Itoa(sent), sent+len(m.Payload)
		return agrees
	})

	watcher.Subscribe(0, "$SYS/#")
	want := sysFigures{
		"clients/connected": "5", "clients/active": "5", "clients/disconnected": "1", "clients/inactive": "1",
		"clients/total": "6", "clients/expired": "1", "subscriptions/count": "6", "shared_subscriptions/count": "1",
		"publish/bytes/received": "33", "publish/messages/dropped": "0",
	}
	maps.Copy(want, own)
	f.follow(t, watcher, func(m *mqtttest.Message) bool {
		for name, value := range want {
			if f[name] != value {
				return false
			}
		}
		// A report that begins after the retained ones shows that all have come.
		return !m.Retain && m.Topic == "$SYS/broker/uptime" && f["messages/stored"] == f["store/messages/count"] &&
			f.number("messages/stored")-f.number("retained messages/count") >= 3
	})
	return f
}

func TestSysTopicsAreThoseOfMosquitto(t *testing.T) {
	t.Parallel()
	var theirs, ours sysFigures
	t.Run("play", func(t *testing.T) {
		t.Run("mosquitto", func(t *testing.T) {
			t.Parallel()
			theirs = playForSys(t, runRealMosquitto(t, "sys_interval 1"), nil)
		})
		t.Run("heirmq", func(t *testing.T) {
			t.Parallel()
			broker := mqtttest.Start(t, func(cfg *heirmq.Config) { cfg.SysInterval = 100 * time.Millisecond })
			const overhead = 64
			ours = playForSys(t, broker.URL(), sysFigures{
				"publish/messages/received": "9", // Mosquitto 2.0.11 misses those with the retain flag
				"messages/stored":           "4", "connections/socket/count": "7",
				"store/messages/bytes": strconv.Itoa(len("kept"+"12") + 3*len("queued"+"1234") + 4*overhead),
			})
		})
	})
	if t.Failed() {
		return
	}
	if len(theirs) < 50 {
		t.Errorf("Mosquitto has only %q", slices.Sorted(maps.Keys(theirs)))
	}
	whole, digit := regexp.MustCompile(`^\d+`), regexp.MustCompile(`\d`)
	shape := func(value string) string { return digit.ReplaceAllString(whole.ReplaceAllString(value, "N"), "n") }
	for name, value := range theirs {
		switch {
		case name == "version" || name == "packet/out/count":
		case shape(ours[name]) != shape(value):
			t.Errorf("%s is %q, and in Mosquitto %q", name, ours[name], value)
		case ours.number(name) == 0 && theirs.number(name) > 0 && name != "packet/out/bytes":
			t.Errorf("%s is 0, and in Mosquitto %s", name, value)
		}
	}
}
