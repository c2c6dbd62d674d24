package backplane

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

// highNode is an id that Lua's numbers cannot tell from its neighbours.
const highNode = 1<<63 - 100

func present(node uint64) Visit {
	return Visit{Node: node, Presence: fmt.Sprintf(`{"id": %d}`, node), Name: "a", Lease: 60_000}
}

func claim(node uint64, server string, round uint64) Visit {
	v := present(node)
	v.Server, v.Round = server, round
	return v
}

// visit tries again, since the server may have restarted.
func visit(t *testing.T, c *Client, v Visit) (table Table) {
	t.Helper()
	awaitSuccess(t, func() (err error) { table, err = c.Visit(t.Context(), v); return err })
	return table
}

func TestPresenceIsWrittenListedAndForgotten(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	c := openRented(t, redis.URL())
	if table := visit(t, c, Visit{Node: 1}); len(table.Nodes) > 0 || table.Server != "" || redis.Do("DBSIZE") != "0" {
		t.Fatalf("a visit that only looks has written something: %+v", table)
	}
	first := visit(t, c, present(highNode))
	redis.Do("CONFIG", "SET", "maxmemory", "1")
	visit(t, c, present(highNode+1))
	forget := present(highNode + 2)
	forget.Forget = []string{fmt.Sprint(uint64(highNode + 1))}
	table := visit(t, c, forget)
	written := map[string]int64{}
	for _, node := range table.Nodes {
		written[node.Presence] = node.Written
	}
	if len(written) != 2 || written[present(highNode).Presence] != first.Micros || written[forget.Presence] != table.Micros || table.Age(first.Micros) <= 0 {
		t.Errorf("got %+v after %+v", table, first)
	}
}

func TestTableIsNotReadWhileTheServerIsTheKnownOne(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	for i, url := range []string{redis.URL(), redistest.AddUser(redis.URL(), "~* &* +@all -info", redis)} {
		c, again := openRented(t, url), present(uint64(i))
		again.Known = new(visit(t, c, again).Server)
		if table := visit(t, c, again); !table.Brief || len(table.Nodes) > 0 || table.Server != *again.Known {
			t.Errorf("on the same server: %+v", table)
		}
		redis.Do("FLUSHALL")
		if table := visit(t, c, again); table.Brief || len(table.Nodes) != 1 {
			t.Errorf("after a flush: %+v", table)
		}
		again.Known = new("another/server/token")
		if table := visit(t, c, again); table.Brief || len(table.Nodes) != 1 {
			t.Errorf("on another server: %+v", table)
		}
	}
}

func TestEachRoundHasOneWinner(t *testing.T) {
	t.Parallel()
	c := openRented(t, redistest.Start(t).URL())
	server := visit(t, c, present(1)).Server
	var last Table
	for _, round := range []uint64{9, 10, 200} {
		winners := make([]uint64, 8)
		var claims sync.WaitGroup
		for i := range winners {
			claims.Go(func() {
				table, err := c.Visit(t.Context(), claim(highNode+uint64(i), server, round))
				if winners[i] = table.Winner; err != nil || table.Round != round {
					t.Errorf("round %d: %+v, %v", round, table, err)
				}
			})
		}
		claims.Wait()
		if last = visit(t, c, present(1)); last.Winner < highNode || !slices.Equal(slices.Compact(winners), []uint64{last.Winner}) {
			t.Fatalf("round %d was won by %v, and then by %d", round, winners, last.Winner)
		}
	}
	for _, late := range []Visit{claim(1, server, 200), claim(1, server, 99), claim(1, "another", 201), claim(1, "", 201)} {
		if table := visit(t, c, late); table.Round != 200 || table.Winner != last.Winner {
			t.Errorf("%+v has won: %+v", late, table)
		}
	}
}

func TestServerThatMayHaveForgottenAWinnerHasAnotherIdentity(t *testing.T) {
	t.Parallel()
	for name, disturb := range map[string]func(*redistest.Server) *redistest.Server{
		"flushed":               func(s *redistest.Server) *redistest.Server { s.Do("FLUSHALL"); return s },
		"restarted empty":       func(s *redistest.Server) *redistest.Server { s.Restart(); return s },
		"restarted on its data": func(s *redistest.Server) *redistest.Server { s.Do("SAVE"); s.Recover(); return s },
		"a promoted replica": func(s *redistest.Server) *redistest.Server {
			replica := s.StartReplica()
			replica.Do("REPLICAOF", "NO", "ONE")
			return replica
		},
		"demoted and promoted again": func(s *redistest.Server) *redistest.Server {
			host, port, _ := strings.Cut(s.StartReplica().Address(), ":")
			s.Do("REPLICAOF", host, port)
			s.Do("REPLICAOF", "NO", "ONE")
			return s
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redis := redistest.Start(t)
			c := openRented(t, redis.URL())
			before := visit(t, c, present(1)).Server
			if again := visit(t, c, present(2)).Server; before == "" || again != before {
				t.Fatalf("undisturbed, it is %q and then %q", before, again)
			}
			after := visit(t, openRented(t, disturb(redis).URL()), claim(1, before, 5))
			if after.Server == before || after.Server == "" || after.Winner != 0 {
				t.Errorf("%+v follows %q", after, before)
			}
		})
	}
}

func TestServerWithoutInfoBreaksNoTie(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	for _, url := range []string{redistest.AddUser(redis.URL(), "~* &* +@all -info", redis), redistest.Start(t, "--rename-command", "INFO", "").URL()} {
		if table := visit(t, openRented(t, url), claim(1, "", 5)); table.Server != "" || table.Winner != 0 || len(table.Nodes) != 1 {
			t.Errorf("got %+v", table)
		}
	}
}

func TestVisitWritesNothingBesideAnotherFormat(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	c := openRented(t, redis.URL())
	redis.Do("SET", "heirmq:{test}:format", `{"format":1,"name":"old","renewed":1700000000123,"lease":3000}`)
	want := FormatNote{Format: 1, Name: "old", Renewed: 1700000000123}
	if table := visit(t, c, present(1)); table.Foreign == nil || *table.Foreign != want || redis.Do("DBSIZE") != "1" {
		t.Errorf("got %+v", table)
	}
}
