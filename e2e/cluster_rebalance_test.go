package e2e

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestClusterRebalanceMovesOnlyWhatLosesNothing(t *testing.T) {
	cluster, _ := serveNodes(t, 2, localMode)
	full, empty := cluster.Nodes[0], cluster.Nodes[1]
	spare := full.Connect(v5, "spare").Subscribe(1, "$heir/standby", "jobs/#")
	staying := []*mqtttest.Client{
		spare,
		full.Connect(v5, "clean").Subscribe(1, "news"),
		full.Connect(v5, "forgetful", mqtttest.Persistent, mqtttest.CleanStart).Subscribe(1, "news"),
		full.Connect(v5, "unqueued", mqtttest.Persistent).Subscribe(0, "news"),
		full.Connect(v311, "testator", mqtttest.Persistent, mqtttest.Will("wills", "gone", 1)),
	}
	var workers []*mqtttest.Client
	for i := range 4 {
		worker := full.Connect(v5, fmt.Sprint("worker-", i), mqtttest.Persistent)
		workers = append(workers, worker.Subscribe(1, "$heir/successor/spare", fmt.Sprint("jobs/", i)))
	}
	publisher := empty.Connect(v5, "publisher")

	expectWords(t, succeed(t, empty, "cluster", "rebalance", "--dry-run"), "share is 5", "Moving 4 connections")
	expectWords(t, succeed(t, empty, "cluster", "rebalance", "--dry-run", "--json"), `"movable":4,"wills":1,"lossy":4`)
	expectWords(t, succeed(t, empty, "cluster", "rebalance", "--dry-run", "--json", "--wills", "--lossy"), `"movable":9,"wills":0,"lossy":0`)
	start := func() *mqtttest.Process {
		return mqtttest.RunCommand(t, mqtttest.Command(t, "cluster", "rebalance", "--server", empty.HTTP))
	}
	command := start()
	for i, worker := range workers {
		worker.ExpectDisconnect(packets.DisconnectUseAnotherServer)
		publisher.Publish(fmt.Sprint("jobs/", i), strconv.Itoa(i), 1)
	}
	status, answer := full.Request(http.MethodPost, "/api/v1/cluster/rebalance", "")
	expectSame(t, "the status of a second rebalance", status, http.StatusConflict)
	expectWords(t, answer, "another rebalance")

	// A client that knows only one address gets in at its third try, and one that was not moved at its first.
	full.Connect(v5, "newcomer").Disconnect()
	for range 2 {
		expectConnack(t, full.Dial(v5), packets.ConnackUseAnotherServer, "worker-0", mqtttest.Persistent)
	}
	for i := range workers {
		node := empty
		if i == 0 {
			node = full
		}
		workers[i] = node.Connect(v5, fmt.Sprint("worker-", i), mqtttest.Persistent)
		workers[i].Take(fmt.Sprint("jobs/", i), strconv.Itoa(i))
	}
	expectSame(t, "the status with one client back on its old node", command.Wait(), 1)

	// The rebalance ends with its command, and its steering too.
	command = start()
	workers[0].ExpectDisconnect(packets.DisconnectUseAnotherServer)
	command.Kill()
	full.Stderr.AwaitCount(2, "a rebalance has ended")
	full.Connect(v5, "worker-0", mqtttest.Persistent).Disconnect()
	empty.Connect(v5, "worker-0", mqtttest.Persistent)
	mqtttest.Eventually(t, "the nodes to be even", func() bool {
		_, answer := empty.Request(http.MethodPost, "/api/v1/cluster/rebalance", "")
		return strings.Contains(answer, `"state":"balanced"`)
	})
	for _, client := range staying {
		client.ExpectNothing()
	}
}
