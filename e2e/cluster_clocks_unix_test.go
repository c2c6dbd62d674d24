//go:build unix

package e2e

import (
	"errors"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/store"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// The keys in store.TableStamps of the rows that these tests write: a table's number, and the row's key.
const (
	clockStampKey = "\x00clock"
	tagsStampKey  = string(rune(store.TableTags)) + "device"
)

// editFolder changes the folder of a node that is not running.
func editFolder(t *testing.T, node *mqtttest.Server, edit func(*store.Batch)) {
	t.Helper()
	s, err := store.Open(store.Options{Dir: node.Data})
	mqtttest.Check(t, err)
	batch := s.NewBatch()
	edit(batch)
	mqtttest.Check(t, errors.Join(s.Commit(batch), s.Close()))
}

// joinAhead adds a node whose clock is a year ahead, since it starts from the stamp of a deleted row.
func joinAhead(t *testing.T, cluster *mqtttest.Cluster) *mqtttest.Server {
	t.Helper()
	node := cluster.Add()
	editFolder(t, node, func(batch *store.Batch) {
		stamp := wire.Stamp{Time: message.Time(time.Now().AddDate(1, 0, 0).UnixNano()), Shard: 1}
		batch.PutRow(store.TableStamps, clockStampKey, stamp.Append(nil))
	})
	cluster.Restart(node)
	return node
}

func putRound(t *testing.T, node *mqtttest.Server, round int) (tags string) {
	t.Helper()
	tags = `{"round":["` + strconv.Itoa(round) + `"]}`
	callAPI(t, &node.Endpoints, http.MethodPut, "clients/device/tags", tags)
	return tags
}

func expectDeviceTags(t *testing.T, cluster *mqtttest.Cluster, want string) {
	t.Helper()
	for _, node := range cluster.Nodes {
		expectWords(t, callAPI(t, &node.Endpoints, http.MethodGet, "clients/device/tags", ""), want)
	}
}

func expectRetainedEverywhere(cluster *mqtttest.Cluster, topic, payload string) {
	for _, node := range cluster.Nodes {
		c := node.Connect(v5, "").Subscribe(1, topic)
		c.Take(topic, payload)
		c.Disconnect()
	}
}

func TestClusterLaterWriteWinsThoughAClockIsAhead(t *testing.T) {
	cluster, _ := serveNodes(t, 2, append(withShortLease(), localMode)...)
	a, b, ahead := cluster.Nodes[0], cluster.Nodes[1], joinAhead(t, cluster)
	for round, restarted := range [][]*mqtttest.Server{nil, {a}, {ahead}, {a, b, ahead}} {
		putRound(t, ahead, -1)
		ahead.Connect(v5, "").Retain("state", "earlier", 1)
		cluster.Restart(restarted...)
		want := putRound(t, a, round)
		a.Connect(v5, "").Retain("state", want, 1)
		expectDeviceTags(t, cluster, want)
		expectRetainedEverywhere(cluster, "state", want)
	}
}

func TestClusterLaterRetainedMessageWinsBeforeItsNodeHasHadTheEarlier(t *testing.T) {
	cluster, _ := serveNodes(t, 2, localMode, "--lease", "12s")
	behind, ahead := cluster.Nodes[1], joinAhead(t, cluster)
	first, second := ahead.Connect(v5, ""), behind.Connect(v5, "")
	// The clocks agree to within the time that a frame takes, and settling takes longer.
	began := time.Now()
	cluster.Running().Settle()
	mostSkew := time.Since(began)
	behind.Freeze()
	for range 100 {
		first.Retain("state", "earlier", 1)
	}
	time.Sleep(mostSkew)
	second.Send(&packets.Publish{Topic: "state", Payload: []byte("later"), QoS: 1, Retain: true, PacketID: second.NextID()})
	behind.Thaw()
	mqtttest.Expect[*packets.Puback](second)
	expectRetainedEverywhere(cluster, "state", "later")
}

// A node asks only for the rows that were stamped since it last heard, so the others' clocks
// must not go back behind that when they have forgotten the stamps that set them ahead.
func TestClusterWriteReachesANodeThatLastHeardOfALaterTime(t *testing.T) {
	cluster, _ := serveNodes(t, 2, append(withShortLease(), localMode)...)
	a, b, c := cluster.Nodes[0], cluster.Nodes[1], joinAhead(t, cluster)
	putRound(t, a, 0)
	callAPI(t, &a.Endpoints, http.MethodDelete, "clients/device/tags", "")
	for _, node := range []*mqtttest.Server{c, a, b} {
		cluster.Stop(node)
	}
	for _, node := range cluster.Nodes {
		editFolder(t, node, func(batch *store.Batch) { // as tidying does after some seconds
			batch.DeleteRow(store.TableStamps, clockStampKey)
			batch.DeleteRow(store.TableStamps, tagsStampKey)
		})
	}
	cluster.Restart(a, b)
	want := putRound(t, a, 1)
	cluster.Restart(c)
	expectDeviceTags(t, cluster, want)
}
