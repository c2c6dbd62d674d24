package backplane

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/directory"
	"github.com/heirmq/heirmq/internal/testkit/directorymodel"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

const firstPartition = "heirmq:test:v2:directory:0"

// A lister makes one member's requests to partition 0.
type lister struct {
	t      *testing.T
	member directory.Member
	link   *Directory
	token  string
	seq    uint64
}

func newLister(t *testing.T, url string, shard uint32, incarnation uint64) *lister {
	m := directory.Member{Shard: shard, Incarnation: incarnation}
	return &lister{t: t, member: m, link: openRented(t, url).Directory(m)}
}

func (l *lister) try(r directory.Request) (directory.Reply, error) {
	replies, err := l.link.Exchange(l.t.Context(), []directory.Request{r})
	if err != nil {
		return directory.Reply{}, err
	}
	return replies[0], nil
}

// do tries again, since the server may have restarted. It goes over to a new token, and reports whether there was one.
func (l *lister) do(r directory.Request) (reply directory.Reply, changed bool) {
	l.t.Helper()
	awaitSuccess(l.t, func() (err error) {
		l.seq++
		r.Token, r.Seq = l.token, l.seq
		reply, err = l.try(r)
		return err
	})
	changed, l.token = reply.Token != l.token, reply.Token
	return reply, changed
}

// add returns the other shards that are listed for an id.
func (l *lister) add(id string) []uint32 {
	l.t.Helper()
	for {
		if reply, changed := l.do(directory.Request{Add: []string{id}}); !changed {
			return reply.Others[0]
		}
	}
}

// sweep returns how many requests it has taken.
func (l *lister) sweep(removed []uint32) (pages int) {
	for cursor := ""; cursor != "" || pages == 0; pages++ {
		reply, _ := l.do(directory.Request{Sweep: &directory.Sweep{Cursor: cursor, Removed: removed}})
		cursor = reply.Cursor
	}
	return pages
}

func storedLists(redis *redistest.Server) map[string]string {
	lists, fields := map[string]string{}, redis.List("HGETALL", firstPartition)
	for i := 0; i < len(fields); i += 2 {
		if id, isList := strings.CutPrefix(fields[i], "c"); isList {
			lists[id] = fields[i+1]
		}
	}
	return lists
}

func TestTheDirectoryScriptAgreesWithItsModel(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	var listers []*lister
	for _, shard := range []uint32{1, 2, 1<<32 - 1} {
		// Lua's numbers cannot tell the last two apart.
		for _, incarnation := range []uint64{1<<32 - 1, 1 << 63, 1<<63 + 1} {
			listers = append(listers, newLister(t, redis.URL(), shard, incarnation))
		}
	}
	// Some look like the script's other fields.
	ids := []string{"", "a", "token", "é\x00\xff \"", strings.Repeat("0", 24), encodeMember(listers[0].member), "%1", "b"}
	random := rand.New(rand.NewPCG(20, 20))
	someIDs := func() (some []string) {
		for range random.IntN(4) {
			some = append(some, ids[random.IntN(len(ids))])
		}
		return some
	}
	var model directorymodel.Partition
	renewals, noticed, overtaken := map[directory.Member]uint64{}, 0, 0
	for step := range 3000 {
		if random.IntN(400) == 0 {
			redis.Do("FLUSHALL")
			model = directorymodel.Partition{}
		}
		l := listers[random.IntN(len(listers))]
		l.seq++
		r := directory.Request{Token: l.token, Seq: l.seq, Remove: someIDs(), Add: someIDs(), Lease: time.Duration(random.IntN(3)) * 400 * time.Millisecond}
		if random.IntN(10) == 0 {
			r.Seq -= min(r.Seq, 2)
		}
		for range random.IntN(3) {
			other := listers[random.IntN(len(listers))].member
			r.Watches = append(r.Watches, directory.Watch{Member: other, Notice: random.IntN(2) == 0, Renewal: renewals[other]})
		}
		if random.IntN(30) == 0 {
			r.Sweep = &directory.Sweep{Removed: [][]uint32{nil, {2}, {1, 1<<32 - 1}}[random.IntN(3)]}
		}

		got, err := l.try(r)
		want, refused := model.Do(directorymodel.Server{NewToken: got.Token, Page: len(ids)}, l.member, r)
		if (err == nil) != (refused == nil) || !reflect.DeepEqual(got, want) {
			t.Fatalf("step %d: %v asks %+v\nthe script says %+v, %v\nthe model says  %+v, %v", step, l.member, r, got, err, want, refused)
		}
		if err != nil {
			overtaken++
			continue
		}
		l.token, noticed = got.Token, noticed+len(got.Notices)
		for i, seen := range got.Renewals {
			renewals[r.Watches[i].Member] = seen.Number
		}
		if r.Sweep != nil || step%20 == 0 {
			lists := map[string]string{}
			for id, members := range model.Lists {
				for _, m := range members {
					lists[id] += encodeMember(m)
				}
			}
			if stored := storedLists(redis); !maps.Equal(stored, lists) {
				t.Fatalf("step %d: Redis has %q, and the model %q", step, stored, lists)
			}
		}
	}
	if noticed == 0 || overtaken == 0 {
		t.Errorf("%d notices were found, and %d requests overtaken", noticed, overtaken)
	}
}

func TestAPartitionThatMayHaveLostSomethingIsMadeAnew(t *testing.T) {
	t.Parallel()
	type setting struct {
		redis *redistest.Server
		proxy *redistest.Proxy
		// promote returns a replica that has become a primary. What write adds is to be lost.
		promote func() *redistest.Server
		write   func()
	}
	for name, lose := range map[string]func(setting){
		"flush": func(s setting) {
			s.write()
			s.redis.Do("FLUSHALL")
		},
		"snapshot": func(s setting) {
			s.redis.Do("SAVE")
			s.write()
			s.redis.Recover()
		},
		"promoted replica": func(s setting) {
			replica := s.promote()
			s.write()
			s.proxy.Redirect(replica)
			s.proxy.Cut()
		},
	} {
		for _, rights := range []string{"+info", "-info"} {
			t.Run(name+" "+rights, func(t *testing.T) {
				t.Parallel()
				// As an argument, the user outlasts a restart.
				user := strings.Fields("--user heirmq on >secret ~* &* +@all " + rights)
				redis := redistest.Start(t, user...)
				proxy := redis.Proxy()
				url := strings.Replace(proxy.URL(), "://", "://heirmq:secret@", 1)
				promote := func() *redistest.Server {
					replica := redis.StartReplica()
					redistest.AddUser("", "~* &* +@all "+rights, replica)
					replica.Do("REPLICAOF", "NO", "ONE")
					return replica
				}
				a, b := newLister(t, url, 1, 1), newLister(t, url, 2, 1)
				a.add("kept")
				b.add("other")
				lose(setting{redis, proxy, promote, func() { a.add("lost") }})
				if reply, changed := b.do(directory.Request{Add: []string{"lost"}}); !changed || reply.Number != 0 {
					t.Fatalf("a claim has been granted under the old token: %+v", reply)
				}
				if others := b.add("kept"); others != nil {
					t.Errorf("the new partition lists %v", others)
				}
				if _, changed := a.do(directory.Request{}); !changed {
					t.Error("the other member has not noticed")
				}
			})
		}
	}
}

func TestAnOvertakenRequestChangesNothing(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, b := newLister(t, redis.URL(), 1, 1), newLister(t, redis.URL(), 2, 1)
	a.add("x")
	for _, seq := range []uint64{a.seq - 1, a.seq} {
		if _, err := a.try(directory.Request{Token: a.token, Seq: seq, Remove: []string{"x"}, Add: []string{"y"}}); err == nil || !strings.Contains(err.Error(), "overtaken") {
			t.Errorf("request %d after %d: %v", seq, a.seq, err)
		}
	}
	if x, y := b.add("x"), b.add("y"); !slices.Equal(x, []uint32{1}) || y != nil {
		t.Errorf("x lists %v, and y %v", x, y)
	}
}

func TestASweepTakesEarlierIncarnationsAndRemovedShards(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	var ids []string
	for i := range 3000 {
		ids = append(ids, strconv.Itoa(i))
	}
	earlier, sweeper, later := newLister(t, redis.URL(), 1, 1), newLister(t, redis.URL(), 1, 2), newLister(t, redis.URL(), 1, 3)
	removed, other := newLister(t, redis.URL(), 2, 9), newLister(t, redis.URL(), 3, 1)
	for _, l := range []*lister{earlier, removed} {
		l.do(directory.Request{})
		l.do(directory.Request{Add: ids, Lease: time.Second})
	}
	want := map[string]string{}
	for i, l := range []*lister{sweeper, later, other} {
		l.add(ids[i])
		want[ids[i]] = encodeMember(l.member)
	}
	if pages := sweeper.sweep([]uint32{2}); pages < 2 {
		t.Errorf("one request has walked %d ids", len(ids))
	}
	if stored := storedLists(redis); !maps.Equal(stored, want) {
		t.Errorf("%d lists are left, and not %q", len(stored), want)
	}
	for _, field := range redis.List("HKEYS", firstPartition) {
		if field[1:] == encodeMember(earlier.member) || field[1:] == encodeMember(removed.member) {
			t.Errorf("the field %s is left", field)
		}
	}
}

// A shard runs a directory.Directory that has no peers.
type shard struct {
	*directory.Directory
	link    *Directory
	refills int
}

func newShard(t *testing.T, url string, id uint32) *shard {
	c := openRented(t, url)
	return &shard{Directory: directory.New(c.DirectoryPartitions(), time.Second), link: c.Directory(directory.Member{Shard: id, Incarnation: 1})}
}

// claim takes claims to ids in every partition through, and returns the first failure on the way.
func (s *shard) claim(t *testing.T) (failure error) {
	const claims = 200
	for i := range claims {
		s.Claim(strconv.Itoa(i))
	}
	listed := 0
	awaitSuccess(t, func() error {
		if requests, _ := s.Next(time.Now()); len(requests) > 0 {
			replies, err := s.link.Exchange(t.Context(), requests)
			failure = errors.Join(failure, err)
			s.Done(time.Now(), replies)
		}
		out := s.Take()
		if out.Refill {
			s.refills++
			s.Refill(nil)
		}
		if listed += len(out.Listings) - len(out.Restarted); listed < claims {
			return fmt.Errorf("%d claims are listed after %d refills: %w", listed, s.refills, failure)
		}
		return nil
	})
	for i := range claims {
		s.End(strconv.Itoa(i))
	}
	return failure
}

// failOver gives the slots of a Redis Cluster's first primary to a new replica, to which the clients may connect beforehand.
func failOver(t *testing.T, redis *redistest.Cluster, rights string, meanwhile func()) {
	primary, replica := redis.Primaries[0], redistest.Start(t, "--cluster-enabled", "yes")
	redistest.AddUser("", rights, replica)
	host, port, _ := strings.Cut(replica.Address(), ":")
	for _, s := range redis.Primaries {
		s.Do("CLUSTER", "MEET", host, port)
	}
	awaitSuccess(t, func() error {
		_, err := replica.Try("CLUSTER", "REPLICATE", primary.Do("CLUSTER", "MYID"))
		return err
	})
	awaitLink := func(s *redistest.Server) {
		awaitSuccess(t, func() error {
			if info := s.Do("INFO", "replication"); !strings.Contains(info, "master_link_status:up") {
				return errors.New(info)
			}
			return nil
		})
	}
	awaitLink(replica)
	// A takeover is not voted on, and holds only among servers that know of the replica, and if its epoch is the highest.
	awaitSuccess(t, func() error {
		for _, s := range redis.Primaries {
			if nodes := s.Do("CLUSTER", "NODES"); !strings.Contains(nodes, "slave "+primary.Do("CLUSTER", "MYID")) {
				return errors.New(nodes)
			}
		}
		return nil
	})
	meanwhile()
	replica.Do("CLUSTER", "FAILOVER", "TAKEOVER")
	awaitSuccess(t, func() error {
		if replica.Do("CLUSTER", "BUMPEPOCH"); !strings.Contains(primary.Do("INFO", "replication"), "role:slave") {
			return errors.New(primary.Do("CLUSTER", "NODES"))
		}
		return nil
	})
	awaitLink(primary)
}

// expectToSettle runs two shards whose user is denied INFO. The fault is given a way to let time pass.
func expectToSettle(t *testing.T, url string, fault func(staysQuiet func())) {
	shards := []*shard{newShard(t, url, 1), newShard(t, url, 2)}
	quiet := func() (err error) {
		for _, s := range shards {
			before := s.refills
			if err = errors.Join(err, s.claim(t)); s.refills != before {
				err = errors.Join(err, errors.New("a shard has refilled"))
			}
		}
		return err
	}
	// The client asks a Redis Cluster for its topology meanwhile, and may open connections for that.
	staysQuiet := func() {
		for end := time.Now().Add(topologyInterval * 5 / 4); time.Now().Before(end); {
			if err := quiet(); err != nil {
				t.Fatalf("while nothing happens: %v", err)
			}
		}
	}
	_ = quiet()
	before := slices.Clone(shards[0].link.tokens)
	fault(staysQuiet)
	awaitSuccess(t, quiet)
	for at, token := range shards[0].link.tokens {
		if token == before[at] {
			t.Errorf("partition %d has kept its token", at)
		}
	}
	staysQuiet()
}

const withoutINFO = "~* &* +@all -info"

func TestWithoutINFOTheDirectorySettlesAfterReconnecting(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	expectToSettle(t, redistest.AddUser(redis.URL(), withoutINFO, redis), func(staysQuiet func()) {
		staysQuiet()
		redis.Do("CLIENT", "KILL", "USER", "heirmq")
	})
}

func TestWithoutINFOTheDirectorySettlesAfterAFailoverInARedisCluster(t *testing.T) {
	t.Parallel()
	redis := redistest.StartCluster(t)
	expectToSettle(t, redistest.AddUser(redis.URL(), withoutINFO, redis.Primaries...), func(staysQuiet func()) {
		failOver(t, redis, withoutINFO, staysQuiet)
	})
}
