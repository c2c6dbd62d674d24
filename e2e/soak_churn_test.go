//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// churnExpiry is how long sessions, sequences and retained messages outlast their clients.
const churnExpiry = 15 * time.Second

// A churn makes and abandons one of everything in each turn, under names that never return.
type churn struct {
	t       *testing.T
	cluster *mqtttest.Cluster
	// These stay throughout, so that whatever clings to a lasting client shows too.
	publisher, reader, spare *mqtttest.Client

	turns int
	scene *scene
}

// A scene cleans up when its turn ends, and not only when the test does.
type scene struct {
	testing.TB
	cleanups []func()
}

func (s *scene) Cleanup(cleanup func()) { s.cleanups = append(s.cleanups, cleanup) }

func (s *scene) end() {
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
}

var churnPayload = strings.Repeat("0123456789", 100)

func newChurn(t *testing.T, cluster *mqtttest.Cluster) *churn {
	return &churn{
		t: t, cluster: cluster,
		publisher: cluster.Nodes[0].Connect(v5, "publisher"),
		reader:    cluster.Nodes[1].Connect(v5, "reader").Subscribe(2, "read/#"),
		spare:     cluster.Nodes[2].Connect(v5, "spare").Subscribe(1, "$heir/standby", "jobs/#"),
	}
}

func (c *churn) turn() {
	c.scene = &scene{TB: c.t}
	defer c.scene.end()
	c.cleanSession()
	c.expiringSession()
	c.retained()
	c.tags()
	c.successor()
	c.group()
	c.sequence()
	c.streams()
	c.turns++
}

// name is long, so that a broker which keeps it soon shows that.
func (c *churn) name(role string) string { return fmt.Sprintf("%s-%0200d", role, c.turns) }

// either alternates, out of step with the nodes.
func (c *churn) either() bool { return c.turns%2 == 0 }

func (c *churn) node(offset int) *mqtttest.Server {
	return c.cluster.Nodes[(c.turns+offset)%len(c.cluster.Nodes)]
}

func (c *churn) connect(node int, role string, options ...mqtttest.Option) *mqtttest.Client {
	return mqtttest.NewClient(c.scene, mqtttest.Dial(c.scene, c.node(node).URL(), nil), v5).Connect(c.name(role), options...)
}

func (c *churn) web(node int) *mqtttest.WebClient {
	return mqtttest.NewWebClient(c.scene, c.node(node).WebURL)
}

func (c *churn) cleanSession() {
	topic, will := c.name("clean"), "read/"+c.name("will")
	client := c.connect(0, "clean", mqtttest.Will(will, "gone", 1)).Subscribe(1, topic+"/+", topic+"/more/#")
	c.reader.Subscribe(1, topic)
	for qos := range byte(3) {
		c.publisher.Publish(topic+"/a", churnPayload, qos)
		client.Take(topic+"/a", churnPayload)
	}
	c.reader.Unsubscribe(topic)
	client.Unsubscribe(topic + "/+")
	client.Close()
	c.reader.Take(will, "gone")
}

// expiringSession moves with a backlog, and expires with most of it.
func (c *churn) expiringSession() {
	topic, large := c.name("expiring"), strings.Repeat(churnPayload, 5)
	c.connect(0, "expiring", mqtttest.Persistent).Subscribe(2, topic).Disconnect()
	for _, payload := range []string{churnPayload, large, churnPayload} {
		c.publisher.Publish(topic, payload, 2)
	}
	c.connect(1, "expiring", mqtttest.Persistent).Take(topic, churnPayload)
}

func (c *churn) retained() {
	topic := c.name("retained")
	c.publisher.PublishPacket(&packets.Publish{
		Topic: topic, Payload: []byte(churnPayload), QoS: 1, Retain: true,
		Properties: &packets.Properties{MessageExpiry: new(uint32(churnExpiry.Seconds()))},
	})
	client := c.connect(0, "retained").Subscribe(1, topic)
	if client.Take(topic, churnPayload); c.either() {
		client.Retain(topic, "", 1)
	}
}

func (c *churn) tags() {
	topic, sensor, one, other := c.name("tagged"), c.name("sensor"), c.name("one"), c.name("other")
	edit := func(node int, path, format string) {
		callAPI(c.t, &c.node(node).Endpoints, http.MethodPost, path, fmt.Sprintf(format, sensor, one, other, c.name("value")))
	}
	edit(0, "tags", `{%[1]q:{"region":%[4]q},%[2]q:{"region":%[4]q}}`)
	edit(1, "tags/move", `{"key":"region","values":[%[4]q],"from":%[2]q,"to":%[3]q}`)
	worker := c.connect(1, "other").Subscribe(1, "$tag/region/"+topic)
	c.connect(2, "sensor").Publish(topic, churnPayload, 1)
	worker.Take(topic, churnPayload)
	edit(2, "tags", `{%[1]q:null,%[3]q:null}`)
}

// successor has a worker die, and either return to a spare of its own or leave all to the lasting one.
func (c *churn) successor() {
	topic, spare := "jobs/"+c.name("job"), c.spare
	if c.either() {
		spare = c.connect(1, "spare").Subscribe(1, "$heir/standby", topic)
	}
	filters := []string{fmt.Sprintf("$heir/successor/%s?expiry=%s", spare.ID, churnExpiry), topic}
	worker := c.connect(0, "worker").Subscribe(1, filters...)
	c.publisher.Publish(topic, churnPayload, 1)
	worker.Receive()
	worker.Close()
	if spare.Take(topic, churnPayload); c.either() {
		c.connect(2, "worker").Subscribe(1, filters...).Disconnect()
	}
}

// group has a member die with a message, which goes to the next.
func (c *churn) group() {
	topic := c.name("shared")
	filter := "$share/" + c.name("group") + "/" + topic
	first := c.connect(0, "first").Subscribe(1, filter)
	c.publisher.Publish(topic, churnPayload, 1)
	first.Receive()
	second := c.connect(1, "second").Subscribe(1, filter)
	first.Close()
	second.Take(topic, churnPayload)
}

// sequence moves with a gap, and is ended or left to expire.
func (c *churn) sequence() {
	id, topic := c.name("sequence"), "read/"+c.name("posted")
	c.web(0).Expect(http.StatusAccepted, http.MethodPost, "/publish?topic="+topic, churnPayload, inSequence(id, 2)...)
	c.web(1).Expect(http.StatusOK, http.MethodPost, "/publish?topic="+topic, "first", inSequence(id, 1)...)
	c.reader.Take(topic, "first")
	if c.reader.Take(topic, churnPayload); c.either() {
		c.web(2).Expect(http.StatusOK, http.MethodDelete, "/publish", "", "Heir-Sequence: "+id)
	}
}

// streams has one with no session, and one whose session is ended or left to expire.
func (c *churn) streams() {
	topic, client := c.name("streamed"), "client="+c.name("panel")
	passing, lasting := c.web(0).Subscribe("filter="+topic), c.web(1).Subscribe("filter="+topic+"&"+client)
	c.web(2).Expect(http.StatusOK, http.MethodPost, "/publish?topic="+topic, churnPayload)
	passing.Take(topic, churnPayload)
	lasting.Take(topic, churnPayload)
	if lasting.Close(); c.either() {
		c.web(2).Expect(http.StatusNoContent, http.MethodDelete, "/subscribe?"+client, "")
	}
}
