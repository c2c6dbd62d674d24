package e2e

import (
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

const (
	// twoRegions gives each of two workers one sensor.
	twoRegions   = `{"n1":{"region":["north"]},"s1":{"region":["south"]},"w1":{"region":["north"]},"w2":{"region":["south"]}}`
	swapWorkers  = `{"w1":{"region":["south"]},"w2":{"region":["north"]}}`
	byRegion     = "$tag/region/sensors/#"
	sharedRegion = "$share/g/" + byRegion
)

// callAPI expects a route under /api/v1 to succeed, and returns its answer.
func callAPI(t *testing.T, broker *mqtttest.Endpoints, method, route, body string) string {
	t.Helper()
	status, answer := broker.Request(method, "/api/v1/"+route, body)
	if status/100 != 2 {
		t.Fatalf("%s %s: %d %s", method, route, status, answer)
	}
	return answer
}

func askAPI[T any](s *stage, method, route, body string) (answer T) {
	s.t.Helper()
	mqtttest.Check(s.t, json.Unmarshal([]byte(callAPI(s.t, &s.Endpoints, method, route, body)), &answer))
	return answer
}

func (s *stage) editTags(batch string) {
	s.t.Helper()
	callAPI(s.t, &s.Endpoints, http.MethodPost, "tags", batch)
}

func (s *stage) expectTags(id, want string) {
	s.t.Helper()
	if got := askAPI[json.RawMessage](s, http.MethodGet, "clients/"+id+"/tags", ""); string(got) != want {
		s.t.Fatalf("%s has the tags %s; want %s", id, got, want)
	}
}

// sendReadings has each sensor connect, publish its id under sensors/, and leave.
func sendReadings(broker *mqtttest.Endpoints, version mqtttest.Version, sensors ...string) {
	for _, id := range sensors {
		sensor := broker.Connect(version, id)
		sensor.Publish("sensors/"+id, id, 1)
		sensor.Disconnect()
	}
}

func (s *stage) readings(sensors ...string) { sendReadings(&s.Endpoints, s.version, sensors...) }

// takeReadings expects a reading from each of these sensors, and no more.
func takeReadings(t *testing.T, c *mqtttest.Client, sensors ...string) (taken []*mqtttest.Message) {
	t.Helper()
	for _, id := range sensors {
		taken = append(taken, c.Take("sensors/"+id, id))
	}
	c.ExpectNothing()
	return taken
}

// readyMessages returns, unacknowledged, what the broker has ready for a client.
func readyMessages(t *testing.T, c *mqtttest.Client) (ready []*mqtttest.Message) {
	t.Helper()
	c.Settle()
	return arrivedMessages(t, c)
}

// arrivedMessages is readyMessages without those on their way from another node.
func arrivedMessages(t *testing.T, c *mqtttest.Client) (ready []*mqtttest.Message) {
	t.Helper()
	for range 2 { // the first answer may overtake what the same turn of the broker sends
		c.Send(new(packets.Pingreq))
		for answered := false; !answered; {
			switch p := c.Next().(type) {
			case *mqtttest.Message:
				ready = append(ready, p)
			case *packets.Pingresp:
				answered = true
			default:
				t.Fatalf("%s got %v", c.ID, p)
			}
		}
	}
	return ready
}

// subscribeWithKeys sends one SUBSCRIBE with the user property heir-tags.
func subscribeWithKeys(c *mqtttest.Client, keys string, filters ...string) []byte {
	var requests []packets.SubOptions
	for _, filter := range filters {
		requests = append(requests, packets.SubOptions{Topic: filter, QoS: 1})
	}
	return c.SubscribeWith(&packets.Properties{User: []packets.User{{Key: "heir-tags", Value: keys}}}, requests...)
}

func (s *stage) tagMisses() int {
	s.t.Helper()
	return metricOf(s.t, &s.Endpoints, "heirmq_tag_misses_total")
}

// metricOf adds up a metric that has no labels over a broker's nodes.
func metricOf(t *testing.T, broker *mqtttest.Endpoints, name string) (total int) {
	t.Helper()
	for _, node := range broker.Nodes() {
		_, page := node.Request(http.MethodGet, "/metrics", "")
		_, rest, _ := strings.Cut(page, "\n"+name+" ")
		text, _, _ := strings.Cut(rest, "\n")
		value, err := strconv.ParseFloat(text, 64)
		mqtttest.Check(t, err)
		total += int(value)
	}
	return total
}

// expectGaps checks the coverage list, given as publisher:messages.
func (s *stage) expectGaps(want ...string) {
	s.t.Helper()
	var got []string
	for _, gap := range askAPI[api.Page[api.Gap]](s, http.MethodGet, "tags/coverage", "").Items {
		got = append(got, gap.Client+":"+strconv.FormatUint(gap.Messages, 10))
	}
	if !slices.Equal(got, want) {
		s.t.Fatalf("coverage lists %q; want %q", got, want)
	}
}
