package e2e

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

// crashWithJobs has a clean worker die with no spare, and then publishes on each of the topics.
func crashWithJobs(broker *mqtttest.Broker, u *apiUser, writer *mqtttest.Client, id string, topics ...string) {
	u.t.Helper()
	broker.Connect(mqtttest.V5, id).Subscribe(1, "$heir/successor/spare", id+"/#").Close()
	u.awaits("GET clients/"+id, `{"online":false}`)
	for _, topic := range topics {
		writer.Publish(topic, "job", 1)
	}
}

func TestOperatorsSeeWhatWaitsInOldSessions(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	u, writer, began := newAPIUser(t, &broker.Endpoints), broker.Connect(mqtttest.V5, "writer"), time.Now()
	crashWithJobs(broker, u, writer, "worker", "worker/1", "worker/2", "worker/3")
	crashWithJobs(broker, u, writer, "worker", "worker/4", "worker/5")
	worker := broker.Connect(mqtttest.V5, "worker").Subscribe(1, "$heir/successor/spare", "worker/#")
	writer.Publish("worker/6", "job", 1)
	worker.ExpectMessage("worker/6", "job")

	for range broker.Nodes() {
		u.sees("GET clients/worker", "", `{"online":true,"queued":6,"in_flight":1,"old_sessions":2}`)
		u.sees("GET clients", "", `{"items":[{"id":"worker","queued":6},{"id":"writer"}]}`)
		u.sees("GET status", "", `{"queued":6}`)
		expectPaged(u, "GET clients/worker/queue", "topic", "worker/1", "worker/2", "worker/3", "worker/4", "worker/5", "worker/6")
	}
	waiting, ids := readAPI[api.Page[api.Message]](u, "GET clients/worker/queue", "").Items, map[string]bool{}
	for _, m := range waiting {
		if m.ID == "" || ids[m.ID] || m.Publisher != "writer" || m.Time.Sub(began).Abs() > time.Minute {
			t.Errorf("got %+v", m)
		}
		ids[m.ID] = true
	}
	if since := readAPI[api.Client](u, "GET clients/worker", "").WaitingSince; !since.Equal(waiting[0].Time) {
		t.Errorf("it has waited since %v, and its first message since %v", since, waiting[0].Time)
	}

	// What a successor has been sent is still seen, under the same id.
	spare := broker.Connect(mqtttest.V5, "spare", mqtttest.ReceiveMaximum(1)).Subscribe(1, "$heir/standby", "worker/#")
	spare.ExpectMessage("worker/1", "job")
	u.awaits("GET clients/worker", `{"queued":5,"inherited":1}`)
	u.sees("GET clients/worker/queue?limit=2", "", fmt.Sprintf(`{"items":[{"id":%q,"state":"inherited","successor":"spare"},{"id":%q,"state":"queued"}]}`,
		waiting[0].ID, waiting[1].ID))
	u.sees("GET clients/spare/queue", "", `{"items":[]}`)
}

func TestOperatorsSeeAClientThatHasOnlyOldSessions(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	u, writer := newAPIUser(t, &broker.Endpoints), broker.Connect(mqtttest.V5, "b")
	for _, id := range []string{"a", "c", "c1", "c2", "d"} {
		crashWithJobs(broker, u, writer, id, id+"/1")
		crashWithJobs(broker, u, writer, id, id+"/2")
		broker.Connect(mqtttest.V5, id).Disconnect()
		u.awaits("GET clients/"+id, `{"online":false,"ended":true,"queued":2,"old_sessions":2}`)
	}
	for range broker.Nodes() {
		expectPaged(u, "GET clients", "id", "a", "b", "c", "c1", "c2", "d")
		u.sees("GET clients?online=false&search=c1", "", `{"items":[{"id":"c1","queued":2}]}`)
		u.sees("GET clients?online=true", "", `{"items":[{"id":"b"}]}`)
		u.sees("GET clients/a/queue", "", `{"items":[{"topic":"a/1"},{"topic":"a/2"}]}`)
	}
	u.explains(`{"topic":"other","to":"a"}`, "a no_filter")
	u.sees("DELETE clients/a/queue", "", `{"purged":2}`)
	u.do("DELETE clients/c", "")
	u.refused(http.StatusNotFound, "GET clients/c", "", "no session")
	u.refused(http.StatusNotFound, "GET clients/c/queue", "", "no session")
}

func TestAnOldSessionOnANodeThatIsDownIsNotPassedOver(t *testing.T) {
	mqtttest.OneProcess(t, "it makes its own cluster")
	t.Parallel()
	redis := redistest.Start(t)
	var nodes []*mqtttest.Broker
	for _, name := range []string{"a", "b", "c"} {
		nodes = append(nodes, mqtttest.Start(t, func(c *heirmq.Config) {
			c.Cluster, c.Node, c.ExpectNodes, c.BackupMode = redis.URL(), name, 3, heirmq.BackupModeLocal
		}))
	}
	for _, node := range nodes {
		node.AwaitReady()
	}
	u := newAPIUser(t, &nodes[2].Endpoints)
	crashWithJobs(nodes[0], u, nodes[2].Connect(mqtttest.V5, "writer"), "worker", "worker/1")
	nodes[1].Connect(mqtttest.V5, "worker")
	u.sees("GET clients/worker", "", `{"node":"b","queued":1,"moving":null}`)
	nodes[0].Stop()
	u.awaits("GET clients/worker", `{"node":"b","queued":0,"old_sessions":1,"moving":true}`)
	u.refused(http.StatusServiceUnavailable, "GET clients/worker/queue", "", `node "a"`)
}
