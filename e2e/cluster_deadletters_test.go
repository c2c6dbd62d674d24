package e2e

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// failOnce has the worker connect, get one delivery of a job and fail. It returns once that is stored.
func failOnce(t *testing.T, node *mqtttest.Server, job string, delivery int) {
	t.Helper()
	worker := node.Connect(v5, "worker", mqtttest.Persistent)
	expectSame(t, "heir-deliveries", worker.ExpectMessage("jobs", job).User("heir-deliveries"), strconv.Itoa(delivery))
	worker.Close()
	newAPIUser(t, &node.Endpoints).awaits("GET clients/worker", `{"online":false}`)
	node.Connect(v5, "bystander", mqtttest.Persistent).Disconnect() // Its CONNACK waits for a commit.
}

func beginFailing(t *testing.T, node *mqtttest.Server, job string) {
	t.Helper()
	worker := node.Connect(v5, "worker", mqtttest.Persistent).Subscribe(1, "$heir/successor/nobody", "jobs")
	node.Connect(v5, "publisher").Publish("jobs", job, 1)
	worker.ExpectMessage("jobs", job)
	worker.Close()
}

func TestFailuresAndDeadLettersSurviveAKill(t *testing.T) {
	t.Parallel()
	server, job := mqtttest.Serve(t), numbered(1, 20_000)
	beginFailing(t, server, job)
	for delivery := 2; delivery <= 5; delivery++ {
		failOnce(t, server, job, delivery)
		server.Restart()
	}
	u := newAPIUser(t, &server.Endpoints)
	u.sees("GET dead-letters", "", `{"items":[{"client":"worker","size":20000,"failures":5}]}`)
	u.sees("POST clients/worker/dead-letters/retry", "", `{"retried":1}`)
	server.Restart()
	u.sees("GET dead-letters", "", `{"items":[]}`)
	server.Connect(v5, "worker", mqtttest.Persistent).Take("jobs", job)
}

func TestARetryForACleanMemberSurvivesAKill(t *testing.T) {
	t.Parallel()
	const group = "$share/builders/jobs"
	server := mqtttest.Serve(t)
	server.Connect(v5, "absent", mqtttest.Persistent).Subscribe(1, group).Disconnect()
	member := server.Connect(v5, "member").Subscribe(1, group)
	server.Connect(v5, "publisher").Publish("jobs", "job", 1)
	member.Send(&packets.Puback{PacketID: member.Receive().PacketID, ReasonCode: 0x80})
	member.Ping()
	newAPIUser(t, &server.Endpoints).sees("POST clients/member/dead-letters/retry", "", `{"retried":1}`)
	server.Restart()
	server.Connect(v5, "absent", mqtttest.Persistent).Take("jobs", "job")
}

func TestClusterKeepsFailuresAndDeadLettersThroughMovesAndATakeover(t *testing.T) {
	cluster, _ := serveNodes(t, 3, withShortLease()...)
	a, b, c := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
	job := numbered(1, 20_000)
	beginFailing(t, a, job)
	for i, node := range []*mqtttest.Server{b, c, b, a} {
		failOnce(t, node, job, 2+i)
	}
	u := newAPIUser(t, &c.Endpoints)
	before := readAPI[api.Page[api.DeadLetter]](u, "GET dead-letters", "").Items
	if len(before) != 1 || before[0].Failures != 5 || before[0].Time.IsZero() {
		t.Fatalf("the dead letters are %+v", before)
	}

	worker := b.Connect(v5, "worker", mqtttest.Persistent)
	cluster.Destroy(a)
	awaitLog(t, c, "sessions have all moved")
	after := readAPI[api.Page[api.DeadLetter]](u, "GET dead-letters", "").Items
	expectSame(t, "the dead letters after the takeover", fmt.Sprint(after), fmt.Sprint(before))
	u.sees("POST clients/worker/dead-letters/retry", fmt.Sprintf(`{"messages":[%q]}`, before[0].ID), `{"retried":1}`)
	worker.Take("jobs", job)
	u.sees("GET dead-letters", "", `{"items":[]}`)
}

func TestClusterListsAndRetriesDeadLettersFromEveryNode(t *testing.T) {
	const each = 250 // more than one call holds
	cluster, _ := serveNodes(t, 3)
	publisher := cluster.Nodes[0].Connect(v5, "publisher")
	var worker *mqtttest.Client
	for i, node := range cluster.Nodes {
		worker = node.Connect(v5, "worker", mqtttest.Persistent).Subscribe(1, "$share/builders/jobs")
		for job := i * each; job < (i+1)*each; job++ {
			publisher.Send(&packets.Publish{Topic: "jobs", Payload: []byte(numbered(job, 2000)), QoS: 1, PacketID: publisher.NextID()})
		}
		for range each {
			worker.Send(&packets.Puback{PacketID: worker.Receive().PacketID, ReasonCode: 0x80})
		}
		worker.Ping()
	}
	u := newAPIUser(t, &cluster.Nodes[1].Endpoints)
	letters := readAPI[api.Page[api.DeadLetter]](u, "GET clients/worker/dead-letters?limit=1000", "").Items
	expectSame(t, "the number of dead letters", len(letters), 3*each)
	for job, letter := range letters {
		expectSame(t, "a dead letter", string(letter.Payload), numbered(job, 2000))
	}
	u.sees("DELETE clients/worker/dead-letters/"+letters[300].ID, "", `{"removed":1}`)
	u.sees("POST clients/worker/dead-letters/retry", "", fmt.Sprintf(`{"retried":%d}`, 3*each-1))
	for job := range letters {
		if job != 300 {
			worker.Take("jobs", numbered(job, 2000))
		}
	}
	worker.ExpectNothing()
}
