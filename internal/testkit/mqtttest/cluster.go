package mqtttest

import (
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
)

// A Cluster is several "heirmq serve" processes on one Redis, named a, b, c and
// so on. Start and end them with its methods, which keep Addresses true.
type Cluster struct {
	// Nodes holds every node that has ever joined.
	Nodes []*Server

	t     testing.TB
	flags []string

	mu       sync.Mutex
	admitted []entrance
}

// An entrance is where a node that is running can be reached.
type entrance struct {
	node               *Server
	address, http, web string
}

// ServeCluster returns once so many nodes are ready. Flags are as for [Serve]. Several nodes
// expect each other, which saves them a lease of listening for a cluster that exists already.
func ServeCluster(t testing.TB, redisURL string, nodes int, flags ...string) *Cluster {
	t.Helper()
	c := &Cluster{t: t, flags: []string{"--cluster", redisURL, "--cluster-name", newClusterName()}}
	if nodes > 1 {
		c.flags = append(c.flags, "--expect-nodes", strconv.Itoa(nodes))
	}
	c.flags = append(c.flags, flags...)
	for range nodes {
		c.Add()
	}
	c.Restart(c.Nodes...)
	return c
}

// Flags returns what a node of this name needs to join.
func (c *Cluster) Flags(name string) []string {
	return slices.Concat(c.flags, []string{"--node", name})
}

// Add returns a new node that has not been started.
func (c *Cluster) Add(flags ...string) *Server {
	name := nodeName(len(c.Nodes))
	node := &Server{Endpoints: Endpoints{t: c.t}, Name: name, Data: c.t.TempDir(), flags: append(c.Flags(name), flags...)}
	c.Nodes = append(c.Nodes, node)
	return node
}

// Join returns a new node, once it is ready. Its own flags override the cluster's.
func (c *Cluster) Join(flags ...string) *Server {
	c.t.Helper()
	node := c.Add(flags...)
	c.Restart(node)
	return node
}

// Restart kills those of the nodes that are running, starts them all at once on
// their folders, with new ports, and waits until they are ready.
func (c *Cluster) Restart(nodes ...*Server) {
	c.t.Helper()
	c.Launch(nodes...)
	c.Admit(nodes...)
}

// Launch is the first half of Restart, which does not wait.
func (c *Cluster) Launch(nodes ...*Server) {
	c.t.Helper()
	c.Kill(nodes...)
	for _, node := range nodes {
		node.launch()
	}
}

// Admit is the second half of Restart. Until then the nodes have no addresses.
func (c *Cluster) Admit(nodes ...*Server) {
	c.t.Helper()
	for _, node := range nodes {
		node.awaitListeners()
		node.AwaitReady()
		c.enter(node)
	}
}

// Expose gives a launched node its addresses if it is listening, ready or not, and reports
// whether it is. It does not wait.
func (c *Cluster) Expose(node *Server) bool {
	c.t.Helper()
	if node.Exited() || node.HTTP == "" && !node.findListeners() {
		return false
	}
	c.enter(node)
	return true
}

// LaunchInTurn starts each node once the one before it is listening. None need be ready.
func (c *Cluster) LaunchInTurn(nodes ...*Server) {
	c.t.Helper()
	for _, node := range nodes {
		c.Launch(node)
		node.awaitListeners()
		c.enter(node)
	}
}

func (c *Cluster) enter(node *Server) {
	c.t.Helper()
	if len(node.Listeners) == 0 { // It only votes.
		return
	}
	e := entrance{node, node.Address(), node.HTTP, node.Web}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slices.Contains(c.admitted, e) {
		c.admitted = append(c.admitted, e)
	}
}

// Kill ends nodes as kill -9 does, if they are running.
func (c *Cluster) Kill(nodes ...*Server) {
	c.t.Helper()
	for _, node := range nodes {
		if node.Process != nil {
			c.withdraw(node)
			node.Kill()
		}
	}
}

// Destroy kills nodes and wipes their folders. Restart then starts them empty,
// under their names.
func (c *Cluster) Destroy(nodes ...*Server) {
	c.t.Helper()
	c.Kill(nodes...)
	for _, node := range nodes {
		Check(c.t, os.RemoveAll(node.Data))
		Check(c.t, os.Mkdir(node.Data, 0o700))
	}
}

// Stop shuts a node down cleanly.
func (c *Cluster) Stop(node *Server) {
	c.t.Helper()
	c.withdraw(node)
	node.Terminate()
}

// BeginStop sends a node SIGTERM, and does not wait for it to end.
func (c *Cluster) BeginStop(node *Server) {
	c.t.Helper()
	c.withdraw(node)
	node.Signal(syscall.SIGTERM)
}

// withdraw removes a node's addresses. Call it before the node ends, since another test
// may then get its port.
func (c *Cluster) withdraw(node *Server) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.admitted = slices.DeleteFunc(c.admitted, func(e entrance) bool { return e.node == node })
}

// Addresses returns the host and port of each node that is running. Any
// goroutine may call it.
func (c *Cluster) Addresses() []string {
	return c.list(func(e entrance) string { return e.address })
}

// APIs is Addresses for the base URLs of the operators' servers.
func (c *Cluster) APIs() []string { return c.list(func(e entrance) string { return e.http }) }

// Webs is Addresses for the base URLs of the applications' servers.
func (c *Cluster) Webs() []string { return c.list(func(e entrance) string { return e.web }) }

func (c *Cluster) list(part func(entrance) string) (parts []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.admitted {
		parts = append(parts, part(e))
	}
	return parts
}

// Running returns the nodes that are running as one broker, as a load balancer would. The
// result is valid until one of them ends.
func (c *Cluster) Running() *Endpoints {
	var nodes []*Endpoints
	for _, node := range c.Nodes {
		if node.Process != nil && !node.Exited() {
			nodes = append(nodes, &node.Endpoints)
		}
	}
	return new(joinEndpoints(nodes))
}
