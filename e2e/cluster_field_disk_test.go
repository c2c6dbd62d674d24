package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/hang"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestClusterOfTwoSurvivesALostDiskJustAfterTheOtherNodeStopped(t *testing.T) {
	t.Parallel()
	for _, later := range []time.Duration{0, 30 * time.Millisecond, 300 * time.Millisecond} {
		t.Run(fmt.Sprint(later, " later"), func(t *testing.T) {
			cluster := serveBackedUp(t, 2)
			a, b := cluster.Nodes[0], cluster.Nodes[1]
			leaveQueues(a, b)
			cluster.Stop(a)
			time.Sleep(later)
			cluster.Destroy(b)

			cluster.LaunchInTurn(a)
			recoverUnlessReady(t, a)
			takeQueues(t, a, a, b)
		})
	}
}

func TestClusterOfTwoSurvivesALostDiskJustAsTheOtherNodeIsReadyAgain(t *testing.T) {
	const count = 2000 // The copy must take longer to make than a node takes to start.
	cluster := serveBackedUp(t, 2)
	a, b := cluster.Nodes[0], cluster.Nodes[1]
	leaveQueues(b)
	leaveQueue(a, "long", count)
	cluster.Stop(a)
	cluster.Restart(a)
	cluster.Destroy(b)

	takeQueues(t, a, b)
	awaitSessionServed(t, a, "long")
	takeQueue(t, a, "long", count)
}

func TestClusterOfTwoSurvivesTheLossOfANodeDuringItsTakeover(t *testing.T) {
	const count = 2000 // The takeover must last until the test sees it.
	cluster := serveBackedUp(t, 2)
	a, b := cluster.Nodes[0], cluster.Nodes[1]
	leaveQueues(b)
	leaveQueue(a, "long", count)
	cluster.Kill(a)
	awaitNode(t, b, "a", "to be taken over", func(node api.Node) bool { return node.Heir == "b" })
	cluster.Destroy(b)

	// Whether or not the removal is accepted, it must not stand in the way of the recovery.
	cluster.LaunchInTurn(a)
	mqtttest.RunCommand(t, mqtttest.Command(t, "cluster", "remove", "b", "--server", a.HTTP, "--timeout", "2s")).Wait()
	recoverUnlessReady(t, a)
	expectRouting(callers(a))
	takeQueues(t, a, b)
	awaitSessionServed(t, a, "long")
	takeQueue(t, a, "long", count)
}

func TestClusterNodeWhoseBackupsAreKilledAcknowledgesOnlyWhatOutlivesIt(t *testing.T) {
	t.Parallel()
	// Of three nodes the one that is left is a minority. Of five it gets new backups.
	for _, nodes := range []int{3, 5} {
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			cluster := serveBackedUp(t, nodes)
			a := cluster.Nodes[0]
			leaveQueues(a)
			a.Connect(v5, "witness", mqtttest.Persistent).Subscribe(1, "witness").Disconnect()
			var publishers []*mqtttest.Client
			for range 3 {
				publishers = append(publishers, a.Connect(v5, ""))
			}
			names := awaitNode(t, a, "a", "to have two backups", func(node api.Node) bool { return len(node.Backups) == 2 }).Backups
			backups := slices.DeleteFunc(slices.Clone(cluster.Nodes), func(node *mqtttest.Server) bool { return !slices.Contains(names, node.Name) })

			cluster.Kill(backups...)
			var acknowledged []string
			for i, publisher := range publishers {
				if isAcknowledged(publisher, strconv.Itoa(i)) {
					acknowledged = append(acknowledged, strconv.Itoa(i))
				}
			}
			if nodes == 3 {
				expectSame(t, "acknowledged with one copy", len(acknowledged), 0)
			} else {
				awaitSessionServed(t, a, "witness")
				mqtttest.Eventually(t, "a to acknowledge again", func() bool { return isAcknowledged(a.Connect(v5, ""), "last") })
				acknowledged = append(acknowledged, "last")
			}
			cluster.Destroy(a)

			cluster.Restart(append(backups, a)...)
			takeQueues(t, backups[0], a)
			takeAmongOthers(t, backups[0], "witness", acknowledged)
		})
	}
}

func TestClusterTakesOverANodeWhoseDiskHangs(t *testing.T) {
	t.Parallel()
	if err := hang.Supported(); err != nil {
		t.Skip(err)
	}
	// The first node is the likeliest to lead.
	for _, victim := range []int{0, 2} {
		t.Run(fmt.Sprint("node ", victim), func(t *testing.T) {
			cluster, _ := serveNodes(t, 0, append(withShortLease(), "--expect-nodes", "3")...)
			for range 3 {
				cluster.Add().Disk = hang.NewDisk(t)
			}
			cluster.Restart(cluster.Nodes...)
			cluster.AwaitBackups()
			leaveQueues(cluster.Nodes...)
			hung, other := cluster.Nodes[victim], cluster.Nodes[1]
			hung.Connect(v5, "witness", mqtttest.Persistent).Subscribe(1, "witness").Disconnect()
			publisher := hung.Connect(v5, "")

			hung.Disk.Hang()
			publisher.Send(&packets.Publish{Topic: "witness", QoS: 1, PacketID: publisher.NextID()})
			awaitUnready(t, hung)
			takeQueues(t, other, cluster.Nodes...)
			expectRouting(callers(other, cluster.Nodes[2-victim]))
			leaveQueue(other, "meanwhile", fieldQueue)

			hung.Disk.Resume()
			hung.AwaitReady()
			cluster.AwaitBackups()
			takeQueue(t, hung, "meanwhile", fieldQueue)
		})
	}
}
