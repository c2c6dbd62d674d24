package e2e

import (
	"fmt"
	"net/http"
	"os"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

// An aclSite is three nodes, each with an ACL file of its own that is read only when the test says so.
type aclSite struct {
	*mqtttest.Cluster
	t       *testing.T
	redis   *redistest.Server
	a, b, c *mqtttest.Server
	files   map[*mqtttest.Server]string
}

// Anonymous clients may publish anything, and ann may read "open".
const (
	baseACL    = "topic write #\nuser ann\ntopic read open\n"
	grantedACL = baseACL + "topic read new/#\n"
)

func serveACLSite(t *testing.T, rules string, flags ...string) *aclSite {
	t.Parallel()
	s := &aclSite{t: t, redis: redistest.Start(t), files: make(map[*mqtttest.Server]string)}
	s.Cluster = mqtttest.ServeCluster(t, s.redis.URL(), 0, append(flags, "--expect-nodes=3", "--trust-user-names", "--watch-files=false")...)
	for _, text := range []string{rules, savedOnWindows(rules), "# the same\n" + rules} {
		path := mqtttest.WriteFile(t, "acl", text)
		s.files[s.Add("--acl-file", path)] = path
	}
	s.a, s.b, s.c = s.Nodes[0], s.Nodes[1], s.Nodes[2]
	s.Restart(s.Nodes...)
	return s
}

func (s *aclSite) write(rules string, nodes ...*mqtttest.Server) {
	for _, node := range nodes {
		mqtttest.Check(s.t, os.WriteFile(s.files[node], []byte(rules), 0o600))
	}
}

// give changes the ACL of one node after the other.
func (s *aclSite) give(rules string, nodes ...*mqtttest.Server) {
	s.t.Helper()
	for _, node := range nodes {
		s.write(rules, node)
		for _, n := range readAPI[api.Reload](newAPIUser(s.t, &node.Endpoints), "POST reload", "").Nodes {
			if n.Node == node.Name {
				expectSame(s.t, "the reload", n, api.NodeReload{Node: node.Name, Result: api.Reloaded})
			}
		}
	}
}

func (s *aclSite) expectDifferences(node *mqtttest.Server, want string) {
	s.t.Helper()
	expectSame(s.t, "the differences", fmt.Sprint(readAPI[api.Cluster](newAPIUser(s.t, &node.Endpoints), "GET cluster", "").AccessDifferences), want)
}

// awaitQueue waits until a client has so many messages queued, and so many dropped as denied.
func (s *aclSite) awaitQueue(node *mqtttest.Server, id string, queued, denied int) {
	s.t.Helper()
	newAPIUser(s.t, &node.Endpoints).awaits("GET clients/"+id, fmt.Sprintf(`{"queued":%d,"dropped":%d}`, queued, denied))
}

func connectAs(node *mqtttest.Server, id, user string) *mqtttest.Client {
	return node.Connect(v5, id, mqtttest.Login(user, ""), mqtttest.Persistent)
}

func TestMessagesWaitForANodeThatIsLateWithItsACL(t *testing.T) {
	s := serveACLSite(t, baseACL)
	s.expectDifferences(s.a, "[]")
	online := connectAs(s.c, "online", "ann").Subscribe(2, "#")
	connectAs(s.c, "away", "ann").Subscribe(1, "#").Disconnect()
	connectAs(s.c, "roaming", "ann").Subscribe(1, "#").Disconnect()
	writer := s.b.Connect(v5, "writer")
	writer.Publish("new/x", "while all deny it", 1)
	s.awaitQueue(s.c, "away", 0, 1)

	s.give(grantedACL, s.a)
	s.expectDifferences(s.c, "[{acl-file  [[b c] [a]]}]")
	expectCommand(t, s.b, "cluster status", 0, `differ in acl-file, with one on "b", "c" and another on "a"`)
	s.c.Stderr.Await("access files differ", "acl-file", "b, c | a")
	expectMetrics(t, s.a, map[string]int{`access_differs{setting="acl-file"}`: 1, `access_differs{setting="password-file"}`: 0})
	expectMetrics(t, s.b, map[string]int{`access_differs{setting="acl-file"}`: 0})

	// More than a queue keeps in memory.
	const backlog, size = 100, 8000
	fill(writer, "new/many", backlog, size)
	writer.Retain("new/x", "1", 2)
	writer.Publish("never", "for nobody", 1)
	writer.Publish("open", "passes", 1)
	online.Take("open", "passes")
	late := connectAs(s.c, "late", "ann").Subscribe(1, "new/x", "open")
	writer.Publish("new/x", "2", 2)
	writer.Publish("open", "passes too", 1)
	online.Take("open", "passes too")
	late.Take("open", "passes too")
	s.awaitQueue(s.c, "online", backlog+3, 1)
	newAPIUser(t, &s.a.Endpoints).sees("POST explain", `{"from":"writer","topic":"new/y","qos":1}`,
		`{"subscribers":[{"code":"set_aside"},{"code":"set_aside"},{"code":"set_aside"}]}`)

	takeHeld := func(c *mqtttest.Client, between ...string) {
		takeNumbered(c, "new/many", 0, backlog, size)
		c.Take("new/x", "1")
		for _, payload := range between {
			c.Take("open", payload)
		}
		c.Take("new/x", "2")
	}
	roaming := connectAs(s.a, "roaming", "ann")
	takeHeld(roaming, "passes")
	roaming.Take("open", "passes too")
	s.awaitQueue(s.a, "roaming", 1, 1)

	s.give(grantedACL, s.c)
	takeHeld(online)
	late.Take("new/x", "1")
	late.Take("new/x", "2")
	s.awaitQueue(s.c, "online", 1, 1)

	s.give(grantedACL, s.b)
	s.expectDifferences(s.a, "[]")
	s.c.Stderr.Await("the same access files again")
	s.awaitQueue(s.c, "online", 0, 2)
	s.awaitQueue(s.a, "roaming", 0, 2)
	s.awaitQueue(s.c, "away", backlog+4, 2)
	takeHeld(connectAs(s.c, "away", "ann"), "passes")
	online.ExpectNothing()
}

func TestARightThatOneNodeHasTakenAwayLosesNothing(t *testing.T) {
	s := serveACLSite(t, grantedACL)
	writer := s.b.Connect(v5, "writer")
	atQoS1, atQoS2 := connectAs(s.a, "one", "ann").Subscribe(1, "#"), connectAs(s.a, "two", "ann").Subscribe(2, "#")
	writer.Publish("new/x", "in flight", 2)
	for _, c := range []*mqtttest.Client{atQoS1, atQoS2} {
		c.ExpectMessage("new/x", "in flight")
		c.Disconnect()
	}
	s.give(baseACL, s.a)
	writer.Publish("new/x", "queued", 2)
	writer.Publish("open", "behind", 2)
	atQoS1, atQoS2 = connectAs(s.a, "one", "ann"), connectAs(s.a, "two", "ann")
	atQoS1.Take("open", "behind")
	s.awaitQueue(s.a, "two", 3, 0)
	atQoS2.ExpectNothing()

	s.give(grantedACL, s.a)
	for _, c := range []*mqtttest.Client{atQoS1, atQoS2} {
		c.Take("new/x", "in flight")
		c.Take("new/x", "queued")
	}
	atQoS2.Take("open", "behind")
}

func TestAGroupsMessagesReachTheMemberThatTheNewACLAllows(t *testing.T) {
	const before, after = "topic write #\nuser ann\ntopic read jobs/moved\n", "topic write #\nuser bob\ntopic read jobs/#\n"
	s := serveACLSite(t, before)
	ann, bob := connectAs(s.a, "ann", "ann").Subscribe(1, "$share/g/jobs/#"), connectAs(s.b, "bob", "bob").Subscribe(1, "$share/g/jobs/#")
	writer := s.c.Connect(v5, "writer")
	s.give(after, s.a)
	// The writer's node lets only ann read the one topic, and nobody the other.
	missing := make(map[string]bool)
	for i := range 8 {
		writer.Publish([]string{"jobs/moved", "jobs/new"}[i/4], numbered(i, 1), 1)
		missing[numbered(i, 1)] = true
	}
	s.give(after, s.b, s.c)
	for range 8 {
		m := bob.Receive()
		bob.Ack(m)
		delete(missing, m.Text())
	}
	expectSame(t, "the missing messages", len(missing), 0)
	s.awaitQueue(s.a, "ann", 0, 0)
	ann.ExpectNothing()
}

// Only the new file lets a message in, so each that is acknowledged must arrive, however soon after a reload has begun.
func TestNoMessageIsLostWhileAnACLIsRolledOut(t *testing.T) {
	const before = "user ann\ntopic read $heir/#\n"
	const after = "topic write #\n" + before + "topic read new/#\n"
	s := serveACLSite(t, before)
	readers := []*mqtttest.Client{connectAs(s.b, "reader", "ann").Subscribe(1, "#")}
	connectAs(s.c, "worker", "ann").Subscribe(1, "$heir/successor/spare", "#").Close()
	readers = append(readers, connectAs(s.b, "spare", "ann").Subscribe(1, "$heir/standby", "#"))
	writer, accepted := s.a.Connect(v5, "writer"), 0
	for _, node := range []*mqtttest.Server{s.a, s.c, s.b} {
		s.write(after, node)
		reload := mqtttest.RunCommand(t, mqtttest.Command(t, "reload", "--server", node.HTTP))
		for last := false; !last; {
			last = reload.Exited()
			if writer.TryPublish(&packets.Publish{Topic: "new/x", Payload: []byte(numbered(accepted, 6)), QoS: 1}) == 0 {
				accepted++
			}
		}
		reload.Succeed()
		if node == s.a {
			writer.Publish("never", "for nobody", 1)
		}
	}
	for _, reader := range readers {
		takeNumbered(reader, "new/x", 0, accepted, 6)
	}
	s.awaitQueue(s.b, "reader", 0, 1)
	s.awaitQueue(s.b, "worker", 0, 1)
}

func TestWaitingMessagesOutlastRestartsAndATakeover(t *testing.T) {
	s := serveACLSite(t, baseACL, withShortLease()...)
	s.Stop(s.a)
	s.write(grantedACL, s.a)
	s.Restart(s.a)
	s.AwaitBackups()
	s.expectDifferences(s.b, "[{acl-file  [[b c] [a]]}]")
	connectAs(s.a, "orphan", "ann").Subscribe(1, "#").Disconnect()
	online := connectAs(s.b, "online", "ann").Subscribe(1, "#")
	s.a.Connect(v5, "writer").Publish("new/x", "1", 1)

	// The only node with the new file dies, and those that take its sessions agree on the old one.
	s.Kill(s.a)
	awaitRetired(t, s.b, "a")
	s.expectDifferences(s.b, "[]")
	expectCommand(t, s.b, "reload", 0, "down", "reloaded")
	orphan, writer := connectAs(s.c, "orphan", "ann"), s.c.Connect(v5, "writer")
	writer.Publish("new/x", "2", 1)
	writer.Publish("open", "passes", 1)
	orphan.Take("open", "passes")
	online.Take("open", "passes")

	s.give(grantedACL, s.b, s.c)
	for _, c := range []*mqtttest.Client{orphan, online} {
		c.Take("new/x", "1")
		c.Take("new/x", "2")
	}
}

func TestWaitingMessagesOutlastARestartWithoutTheNodeThatAllowsThem(t *testing.T) {
	s := serveACLSite(t, baseACL, withShortLease()...)
	s.AwaitBackups()
	connectAs(s.a, "away", "ann").Subscribe(1, "#").Disconnect()
	s.give(grantedACL, s.c)
	s.c.Connect(v5, "writer").Publish("new/x", "held", 1)
	s.awaitQueue(s.a, "away", 1, 0)
	s.Kill(s.Nodes...)
	s.Restart(s.a, s.b)
	awaitRetired(t, s.a, s.c.Name)
	s.give(grantedACL, s.a, s.b)
	connectAs(s.a, "away", "ann").Take("new/x", "held")
}

func TestOnlyTheACLsOfRunningNodesHoldMessages(t *testing.T) {
	s := serveACLSite(t, baseACL, "--restart-grace=0")
	voter := s.Join("--listen=off", "--backup-capacity=0", "--acl-file", mqtttest.WriteFile(t, "acl", "topic #\n"))
	s.Join("--acl-file", s.files[s.b], "--password-file", mqtttest.WriteFile(t, "passwords", "eve:!\n"))
	s.expectDifferences(s.b, "[{password-file  [[a b c] [e]]}]")
	connectAs(s.b, "away", "ann").Subscribe(1, "#").Disconnect()
	writer := s.b.Connect(v5, "writer")
	writer.Publish("new/x", "dropped", 1)
	s.awaitQueue(s.b, "away", 0, 1)

	s.give(grantedACL, s.a)
	writer.Publish("new/x", "held", 1)
	s.awaitQueue(s.b, "away", 1, 1)
	s.Stop(s.a)
	s.awaitQueue(s.b, "away", 0, 2)

	expectCommand(t, s.b, "reload", 0, "skipped", "only votes")
	expectSame(t, "the voter's own reload", readAPI[api.Reload](newAPIUser(t, &voter.Endpoints), "POST reload", "").Nodes[3].Result, api.Reloaded)
}

func TestReloadTellsOfEveryNode(t *testing.T) {
	s := serveACLSite(t, baseACL, withShortLease()...)
	s.write(grantedACL, s.a, s.b)
	s.write("topik a\n", s.c)
	expectCommand(t, s.a, "reload", 1, "failed", s.files[s.c]+":1: ", "not every node has reloaded: c")
	s.expectDifferences(s.c, "[{acl-file  [[a b] [c]]}]")

	// Rights can be taken away on a node that is cut off.
	s.redis.Kill()
	mqtttest.Eventually(t, "the node not to be ready", func() bool {
		status, _ := s.a.Request(http.MethodGet, "/readyz", "")
		return status != http.StatusOK
	})
	s.write(baseACL, s.a)
	expectCommand(t, s.a, "reload", 1, "silent", "not every node has reloaded: b,c")
	s.a.Stderr.AwaitCount(2, "settings reloaded")
}

func TestAListenersOwnACLIsComparedAndWatched(t *testing.T) {
	t.Parallel()
	cluster := mqtttest.ServeCluster(t, redistest.Start(t).URL(), 0, "--expect-nodes=2", "--trust-user-names")
	late := mqtttest.WriteFile(t, "acl", baseACL)
	own := func(path string) *mqtttest.Server {
		return cluster.Add("--listen", "ws://127.0.0.1:0?acl-file="+path)
	}
	a, b := own(mqtttest.WriteFile(t, "acl", grantedACL)), own(late)
	cluster.Restart(a, b)
	expectCommand(t, a, "cluster status", 0, "differ in acl-file of listener")
	ann := mqtttest.NewClient(t, mqtttest.Dial(t, b.Listeners[len(b.Listeners)-1], nil), v5).Connect("ann", mqtttest.Login("ann", "")).Subscribe(1, "#")
	writer := a.Connect(v5, "writer")
	writer.Publish("new/x", "held", 1)
	writer.Publish("open", "passes", 1)
	ann.Take("open", "passes")

	mqtttest.Check(t, os.Rename(mqtttest.WriteFile(t, "acl", grantedACL), late))
	ann.Take("new/x", "held")
	a.Stderr.Await("the same access files again")
}
