package operations

import (
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

func TestNotices(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*metadata.State)
		want   string
	}{
		"all is well":    {func(*metadata.State) {}, ""},
		"no tie-breaker": {func(s *metadata.State) { s.TieBreaker.Server = "" }, "there is no tie-breaker"},
		"one voter":      {func(s *metadata.State) { s.TieBreaker.Server, s.Nodes[1].Voter = "", false }, ""},
		"the only copy is away": {
			func(s *metadata.State) { s.Nodes[1].Running, s.Shards[0].Phase = false, metadata.Down },
			"waiting for node b, which may have the latest copy of the sessions of node b",
		},
	} {
		state := &metadata.State{
			Header: metadata.Header{TieBreaker: metadata.TieBreaker{Server: "recorded", Round: 1}},
			Nodes: []metadata.Node{
				{ID: 1, Running: true, Voter: true, Settings: metadata.Settings{Name: "a"}},
				{ID: 2, Running: true, Voter: true, Settings: metadata.Settings{Name: "b"}},
			},
			Shards: []metadata.Shard{{
				ID: 2, Name: "b", Phase: metadata.Up, Node: 2,
				Copies: []metadata.Copy{{CopyID: metadata.CopyID{Node: 2, Name: metadata.OwnCopy}, Status: metadata.InSync}},
			}},
		}
		test.change(state)
		if got := notices(&cluster.View{Log: state}); len(got) != min(len(test.want), 1) || !strings.Contains(strings.Join(got, ""), test.want) {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
