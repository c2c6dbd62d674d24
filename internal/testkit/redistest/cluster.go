package redistest

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
)

const (
	slotCount    = 16384
	primaryCount = 3
)

// A Cluster is a Redis Cluster of three primaries.
type Cluster struct {
	Primaries []*Server
	t         testing.TB
	busPorts  []string
}

// StartCluster returns once every primary serves its slots.
func StartCluster(t testing.TB) *Cluster {
	t.Helper()
	return Access{}.StartCluster(t)
}

// StartCluster is [StartCluster] with a password, TLS or both.
func (a Access) StartCluster(t testing.TB) *Cluster {
	t.Helper()
	c := &Cluster{t: t}
	for i := range primaryCount {
		s, busPort := c.startServer(a)
		s.Do("CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(i+1))
		s.Do("CLUSTER", "ADDSLOTSRANGE", strconv.Itoa(i*slotCount/primaryCount), strconv.Itoa((i+1)*slotCount/primaryCount-1))
		c.introduce(s)
		c.Primaries, c.busPorts = append(c.Primaries, s), append(c.busPorts, busPort)
	}
	for _, s := range c.Primaries {
		eventually(t, "the Redis Cluster to form", func() bool {
			return strings.Contains(s.Do("CLUSTER", "INFO"), "cluster_state:ok")
		})
	}
	return c
}

func (c *Cluster) startServer(a Access) (s *Server, busPort string) {
	c.t.Helper()
	s = a.start(c.t, func() string {
		busPort = strconv.Itoa(freePort(c.t))
		return dataConfig + fmt.Sprintf("cluster-enabled yes\ncluster-port %s\n", busPort)
	})
	return s, busPort
}

func (c *Cluster) introduce(s *Server) {
	c.t.Helper()
	for i, other := range c.Primaries {
		s.Do("CLUSTER", "MEET", "127.0.0.1", strconv.Itoa(other.port), c.busPorts[i])
	}
}

// FailOver gives a primary a replica, kills it, and puts the replica in its place.
func (c *Cluster) FailOver(index int) {
	c.t.Helper()
	old := c.Primaries[index]
	replica, busPort := c.startServer(old.access)
	c.introduce(replica)
	oldID, replicaID := old.Do("CLUSTER", "MYID"), replica.Do("CLUSTER", "MYID")
	eventually(c.t, "the replica to know its primary", func() bool {
		_, err := replica.Try("CLUSTER", "REPLICATE", oldID)
		return err == nil
	})
	eventually(c.t, "the replica to catch up", func() bool {
		return strings.Contains(replica.Do("INFO", "replication"), "master_link_status:up")
	})
	for _, s := range c.Primaries {
		eventually(c.t, "the replica to be known", func() bool { return strings.Contains(s.Do("CLUSTER", "NODES"), replicaID) })
	}
	old.Kill()
	replica.Do("CLUSTER", "FAILOVER", "TAKEOVER")
	c.Primaries[index], c.busPorts[index] = replica, busPort
}

// URL returns what a broker needs to reach the cluster.
func (c *Cluster) URL() string {
	var addresses []string
	for _, s := range c.Primaries {
		addresses = append(addresses, s.Address())
	}
	return c.Primaries[0].access.url("+cluster", strings.Join(addresses, ","), nil)
}

// Do runs a command without keys on the first primary, as [Server.Do] does.
func (c *Cluster) Do(args ...string) string {
	c.t.Helper()
	return c.Primaries[0].Do(args...)
}

// MoveSlots migrates every slot that holds keys to the next primary, key by key
// as redis-cli does, and returns how many slots that was.
func (c *Cluster) MoveSlots() int {
	c.t.Helper()
	owners := map[string]int{}
	for i, s := range c.Primaries {
		for _, key := range s.List("KEYS", "*") {
			owners[s.Do("CLUSTER", "KEYSLOT", key)] = i
		}
	}
	for slot, i := range owners {
		c.move(slot, c.Primaries[i], c.Primaries[(i+1)%primaryCount], c.Primaries[(i+2)%primaryCount])
	}
	return len(owners)
}

func (c *Cluster) move(slot string, source, target, bystander *Server) {
	c.t.Helper()
	sourceID, targetID := source.Do("CLUSTER", "MYID"), target.Do("CLUSTER", "MYID")
	target.Do("CLUSTER", "SETSLOT", slot, "IMPORTING", sourceID)
	source.Do("CLUSTER", "SETSLOT", slot, "MIGRATING", targetID)
	migrate := []string{"MIGRATE", "127.0.0.1", strconv.Itoa(target.port), "", "0", "10000", "REPLACE"}
	if password := target.access.Password; password != "" {
		migrate = append(migrate, "AUTH", password)
	}
	for {
		keys := source.List("CLUSTER", "GETKEYSINSLOT", slot, "1")
		if len(keys) == 0 {
			break
		}
		source.Do(append(migrate, "KEYS", keys[0])...)
	}
	for _, s := range []*Server{target, source, bystander} {
		s.Do("CLUSTER", "SETSLOT", slot, "NODE", targetID)
	}
	// Two primaries that take slots at once may pick the same epoch, and the
	// gossip that settles it can hand a slot back.
	epoch := field(target.Do("CLUSTER", "INFO"), "cluster_my_epoch")
	for _, s := range c.Primaries {
		eventually(c.t, "the move to be known", func() bool {
			return field(s.Do("CLUSTER", "INFO"), "cluster_current_epoch") >= epoch
		})
	}
}

func field(info, name string) int {
	_, rest, _ := strings.Cut(info, name+":")
	text, _, _ := strings.Cut(rest, "\r")
	number, _ := strconv.Atoi(text)
	return number
}
