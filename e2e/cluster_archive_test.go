package e2e

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/access/admission"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
	"github.com/heirmq/heirmq/internal/testkit/workload"
)

// startBackup runs the command, which writes the archive that is returned.
func startBackup(t *testing.T, node *mqtttest.Server) (_ *mqtttest.Process, archive string) {
	t.Helper()
	archive = filepath.Join(t.TempDir(), "heirmq.tar")
	return mqtttest.RunCommand(t, mqtttest.Command(t, "backup", archive, "--server", node.HTTP)), archive
}

func backUp(t *testing.T, node *mqtttest.Server) (archive string) {
	t.Helper()
	command, archive := startBackup(t, node)
	command.Succeed()
	return archive
}

func restoreArchive(t *testing.T, archive string) (data string) {
	t.Helper()
	data = t.TempDir()
	mqtttest.RunCommand(t, mqtttest.Command(t, "restore", archive, "--data", data)).Succeed()
	return data
}

// serveArchive starts a broker that runs alone.
func serveArchive(t *testing.T, archive string, flags ...string) *mqtttest.Server {
	t.Helper()
	return mqtttest.Serve(t, append(flags, "--data", restoreArchive(t, archive))...)
}

func TestClusterArchiveHoldsASessionThatMovesBetweenBackups(t *testing.T) {
	cluster := serveBackedUp(t, 3)
	a, b, c := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
	leaveQueue(b, "mover", 50)
	leaveQueue(c, "stayer", 5)
	archives := []string{backUp(t, a)}
	a.Connect(v5, "mover", mqtttest.Persistent, mqtttest.ReceiveMaximum(10)).Close()
	archives = append(archives, backUp(t, b), backUp(t, c))

	for _, archive := range archives {
		alone := serveArchive(t, archive)
		expectTotals(t, &alone.Endpoints, map[string]int{"sessions": 2})
		takeQueue(t, alone, "mover", 50)
		takeQueue(t, alone, "stayer", 5)
	}

	renewed := mqtttest.ServeCluster(t, redistest.Start(t).URL(), 0)
	first := renewed.Add()
	first.Data = restoreArchive(t, archives[1])
	renewed.Restart(first)
	takeQueue(t, renewed.Join(), "mover", 50)
	takeQueue(t, renewed.Join(), "stayer", 5)
}

func TestClusterArchiveHoldsTablesWebhooksAndSequences(t *testing.T) {
	in := newInbox(t)
	cluster, _ := serveNodes(t, 3, callingFlags(in.URL)...)
	a, b, c := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
	callAPI(t, &a.Endpoints, http.MethodPost, "tags", twoRegions)
	callAPI(t, &b.Endpoints, http.MethodPost, "tags", swapWorkers)
	callAPI(t, &b.Endpoints, http.MethodPost, "bans", `{"client":"unwelcome"}`)
	var lifted admission.Ban
	mqtttest.Check(t, json.Unmarshal([]byte(callAPI(t, &c.Endpoints, http.MethodPost, "bans", `{"client":"pardoned"}`)), &lifted))
	callAPI(t, &a.Endpoints, http.MethodDelete, "bans/"+lifted.ID, "")
	a.Connect(v5, "").Retain("state/changed", "old", 1)
	a.Connect(v5, "").Retain("state/cleared", "old", 1)
	b.Connect(v5, "").Retain("state/changed", "new", 1)
	c.Connect(v5, "").Retain("state/cleared", "", 1)

	callAPI(t, &b.Endpoints, http.MethodPut, "webhooks/numbers", in.hook("numbers"))
	postNumber(t, c.WebClient(), "s", 1, http.StatusOK, "1-1")
	in.take("1")
	in.refuse(http.StatusServiceUnavailable)
	postNumber(t, c.WebClient(), "s", 2, http.StatusOK, "1-2")
	postNumber(t, a.WebClient(), "s", 4, http.StatusAccepted, "1-2,4-4")
	archive := backUp(t, c)
	cluster.Kill(a, b, c)
	in.refuse(0)

	alone := serveArchive(t, archive, callingFlags(in.URL)...)
	postNumber(t, alone.WebClient(), "s", 2, http.StatusOK, "1-2,4-4")
	postNumber(t, alone.WebClient(), "s", 3, http.StatusOK, "1-4")
	for _, payload := range []string{"2", "3", "4"} {
		in.take(payload)
	}
	awaitStored(t, &alone.Endpoints, "/api/v1/clients/w1/tags", "south")
	expectSame(t, "the answer to a banned client", alone.Dial(v5).TryConnect("unwelcome"), 0x8A)
	reader := alone.Connect(v5, "pardoned").Subscribe(1, "state/+")
	reader.Take("state/changed", "new")
	reader.ExpectNothing()
}

func TestClusterArchiveHoldsOneOfEverythingThatIsStored(t *testing.T) {
	cluster, _ := serveNodes(t, 2)
	holder := cluster.Add()
	holder.Data = makeFixture(t)
	cluster.Restart(holder)
	archive := backUp(t, cluster.Nodes[0])
	checkFixture(t, mqtttest.Start(t, func(cfg *heirmq.Config) { cfg.Data = restoreArchive(t, archive) }))
}

func TestClusterArchiveWaitsUntilTwinsAreOne(t *testing.T) {
	const count = 3000
	cluster, _ := serveNodes(t, 2)
	leaveTwin(cluster.Nodes[0], "cluster", count)
	cluster.Restart(addFolder(t, cluster, func(alone *mqtttest.Server) { leaveTwin(alone, "folder", count) }))

	alone := serveArchive(t, backUp(t, cluster.Nodes[1]))
	expectTotals(t, &alone.Endpoints, map[string]int{"sessions": 1})
	c := resumeTwin(t, alone)
	takeInterleaved(t, c, count, "cluster", "folder")
	expectSubscribed(c, alone, "cluster", "folder", "both")
}

func TestClusterArchiveUnderTrafficAndMoves(t *testing.T) {
	cluster, _ := serveNodes(t, 3)
	cluster.AwaitBackups()
	// The hoarders acknowledge nothing, so all the traffic so far moves with them.
	hoarders := map[string]uint16{"hoarder-1": 1, "hoarder-2": 20, "hoarder-3": 200}
	for id := range hoarders {
		cluster.Nodes[0].Connect(v5, id, mqtttest.Persistent).Subscribe(2, "load/#").Disconnect()
	}
	load := workload.Options{Pause: 5 * time.Millisecond}.New(1)
	load.Subscribe(t.Context(), cluster.Addresses()...)
	stop := load.Roam(t.Context(), cluster.Addresses)
	defer stop()

	owed := make(map[string]workload.History)
	random := rand.New(rand.NewPCG(1, 1))
	for round := range 3 {
		more := load.Acknowledged() + 50
		mqtttest.Eventually(t, "traffic", func() bool { return load.Acknowledged() >= more })
		before := load.History()
		command, archive := startBackup(t, cluster.Nodes[round])
		for owed[archive] = before; !command.Exited(); {
			for id, window := range hoarders {
				cluster.Nodes[random.IntN(3)].Connect(v5, id, mqtttest.Persistent, mqtttest.ReceiveMaximum(window)).Close()
			}
		}
		command.Succeed()
	}
	stop()
	load.CheckSoFar()
	mqtttest.Check(t, load.Err())
	cluster.Kill(cluster.Nodes...)

	for archive, before := range owed {
		alone := serveArchive(t, archive, "--durability", "async")
		for id := range hoarders {
			takeHoard(t, alone, id, before)
		}
		alone.Kill()
	}
}

// takeHoard expects each publisher's messages with no gap, in order and at QoS 2 once, at
// least as far as they are acknowledged in a history.
func takeHoard(t *testing.T, broker *mqtttest.Server, id string, history workload.History) {
	t.Helper()
	c := expectSessionPresent(t, broker.Connect(v5, id, mqtttest.Persistent, mqtttest.ReceiveMaximum(1000)), true)
	broker.Connect(v5, "").Publish("load/end", "", 1)
	last := make(map[string]uint32)
	for m := c.Receive(); m.Topic != "load/end"; m = c.Receive() {
		number := binary.BigEndian.Uint32(m.Payload[4:])
		if number > last[m.Topic]+1 || number <= last[m.Topic] && m.QoS == 2 {
			t.Fatalf("%s got number %d after %d on %s, at QoS %d", id, number, last[m.Topic], m.Topic, m.QoS)
		}
		last[m.Topic] = max(last[m.Topic], number)
		c.Ack(m)
	}
	for _, event := range history {
		if event.Kind == workload.Acknowledged && event.Message.Number > last[event.Message.Topic] {
			t.Fatalf("%s lacks %s", id, event.Message)
		}
	}
}

func TestClusterArchiveDuringATakeover(t *testing.T) {
	const sessions = 300
	cluster := serveBackedUp(t, 3)
	lost, b := cluster.Nodes[0], cluster.Nodes[1]
	for i := range sessions {
		lost.Connect(v5, fmt.Sprint("away-", i), mqtttest.Persistent).Subscribe(1, "jobs").Close()
	}
	publisher := b.Connect(v5, "")
	fill(publisher, "jobs", 100, 20)
	cluster.Destroy(lost)
	publisher.Publish("jobs", numbered(100, 20), 1)

	for _, archive := range []string{backUp(t, b), backUp(t, cluster.Nodes[2])} {
		alone := serveArchive(t, archive)
		expectTotals(t, &alone.Endpoints, map[string]int{"sessions": sessions})
		for i := 0; i < sessions; i += 10 {
			c := alone.Connect(v5, fmt.Sprint("away-", i), mqtttest.Persistent)
			takeNumbered(c, "jobs", 0, 101, 20)
			c.ExpectNothing()
			c.Close()
		}
	}
	awaitRetired(t, b, lost.Name)
}

// leaveBallast gives a node more data than the sockets of a request can hold.
func leaveBallast(node *mqtttest.Server) {
	node.Connect(v5, "ballast", mqtttest.Persistent).Subscribe(1, "ballast").Disconnect()
	random, publisher, payload := rand.NewChaCha8([32]byte{}), node.Connect(v5, ""), make([]byte, 1<<20)
	for range 24 {
		_, _ = random.Read(payload)
		publisher.Publish("ballast", string(payload), 1)
	}
}

// stallBackup begins a backup through a node with ballast. That sends its own shard first, so
// the others wait for the caller to read.
func stallBackup(t *testing.T, node *mqtttest.Server) io.Reader {
	t.Helper()
	answer, err := http.Get(node.HTTP + "/api/v1/backup")
	mqtttest.Check(t, err)
	t.Cleanup(func() { _ = answer.Body.Close() })
	expectSame(t, "the status of the backup", answer.StatusCode, http.StatusOK)
	return answer.Body
}

func TestClusterArchiveBreaksOffWhenANodeDiesAndCanBeMadeAgain(t *testing.T) {
	cluster, _ := serveNodes(t, 3, append(withShortLease(), localMode)...)
	asked, b, c := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
	leaveBallast(asked)
	leaveQueue(c, "away", 5)
	for _, dying := range []*mqtttest.Server{c, asked} {
		stalled := stallBackup(t, asked)
		cluster.Kill(dying)
		if _, err := io.Copy(io.Discard, stalled); err == nil {
			t.Errorf("the backup was completed without node %s", dying.Name)
		}
		if dying != asked {
			awaitLog(t, asked, "a backup broke off", `node \"c\"`)
		}
		cluster.Restart(dying)
	}
	takeQueue(t, serveArchive(t, backUp(t, b)), "away", 5)
}

func TestClusterArchiveKeepsADrainedNodeUntilItIsSent(t *testing.T) {
	cluster, _ := serveNodes(t, 3, localMode)
	a, b, drained := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
	leaveQueue(drained, "away", 2000)
	leaveBallast(a)
	stalled := stallBackup(t, a)

	for _, node := range []*mqtttest.Server{a, b} {
		status, problem := node.Request(http.MethodGet, "/api/v1/backup", "")
		expectSame(t, "the answer to a second backup, "+problem, status, http.StatusConflict)
	}
	succeed(t, a, "cluster", "drain", drained.Name, "--no-wait")
	takeQueue(t, b, "away", 2000)
	awaitNode(t, a, drained.Name, "to be empty", func(node api.Node) bool { return node.Sessions == 0 && !node.Retired })

	archive, err := io.ReadAll(stalled)
	mqtttest.Check(t, err)
	awaitRetired(t, a, drained.Name)
	takeQueue(t, serveArchive(t, mqtttest.WriteFile(t, "heirmq.tar", string(archive))), "away", 2000)
}

func TestClusterArchiveFailsForANodeThatIsDown(t *testing.T) {
	cluster, _ := serveNodes(t, 3, append(withShortLease(), localMode)...)
	a, down := cluster.Nodes[0], cluster.Nodes[2]
	leaveQueue(down, "away", 5)
	cluster.Kill(down)
	command, archive := startBackup(t, a)
	if command.Wait() == 0 || !strings.Contains(command.Stderr.String(), `node "c", which is down`) {
		t.Errorf("the backup said %q", command.Stderr)
	}
	if _, err := os.Stat(archive); err == nil {
		t.Error("an archive was left")
	}

	a.Connect(v5, "").Publish("away", numbered(5, queuedBytes), 1)
	cluster.Restart(down)
	takeQueue(t, serveArchive(t, backUp(t, a)), "away", 6)
}

func TestClusterArchiveLeavesOutANodeWithoutAStore(t *testing.T) {
	cluster, _ := serveNodes(t, 2)
	a, volatile := cluster.Nodes[0], cluster.Join("--durability", "memory")
	a.Connect(v5, "away", mqtttest.Persistent).Subscribe(1, "away").Disconnect()
	leaveQueue(volatile, "forgotten", 1)
	fill(volatile.Connect(v5, ""), "away", 5, queuedBytes)

	alone := serveArchive(t, backUp(t, a))
	expectTotals(t, &alone.Endpoints, map[string]int{"sessions": 1})
	takeQueue(t, alone, "away", 5)
}
