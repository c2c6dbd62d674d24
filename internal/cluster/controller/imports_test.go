package controller

import (
	"slices"
	"testing"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// record is what a folder of format 1 says of a shard that last ran on its own node.
func record(id uint32, name string) metadata.Shard {
	return metadata.Shard{ID: id, Name: name, Phase: metadata.Down, Incarnation: 10, Backups: 1, Awaits: []string{name}}
}

func held(shard uint32, name string, incarnation, position uint64) metadata.HeldCopy {
	return metadata.HeldCopy{Shard: shard, Name: name, Progress: metadata.Progress{Incarnation: incarnation, Position: position}}
}

// reportOfA is from the first node of an old cluster of two, which has a backup of the second's shard.
func reportOfA() metadata.Report {
	return metadata.Report{
		Settings: settings("a"), Home: 1, Imports: []metadata.Shard{record(1, "a"), record(2, "b")},
		Copies: []metadata.HeldCopy{held(1, metadata.OwnCopy, 10, 5), held(2, "x", 10, 5)},
	}
}

func TestImportedShardsWaitForEveryNodeThatTheyName(t *testing.T) {
	c := newCluster()
	c.start(t, 1, reportOfA())
	for _, s := range c.Shards {
		if awaited := c.Awaited(&s); s.Phase != metadata.Down || !slices.Equal(awaited, []string{"b"}) {
			t.Errorf("shard %d is %s and awaits %v, want it down for b", s.ID, s.Phase, awaited)
		}
	}
	c.start(t, 2, metadata.Report{
		Settings: settings("b"), Home: 2, Imports: reportOfA().Imports,
		Copies: []metadata.HeldCopy{held(2, metadata.OwnCopy, 10, 5), held(1, "y", 10, 5)},
	})
	for _, s := range c.Shards {
		if s.Phase != metadata.Joining || s.Promoted() || s.Node != metadata.NodeID(s.ID) || s.Incarnation <= 10 {
			t.Errorf("got %+v, want a later incarnation in its own folder", s)
		}
	}
}

func TestAnImportedShardStartsFromItsFurthestCopy(t *testing.T) {
	// Node a was stopped first, and b had taken its shard over when it was stopped too.
	promoted := record(1, "a")
	promoted.Epoch, promoted.Incarnation, promoted.Host, promoted.Awaits = 1, 11, metadata.Host{Shard: 2, Name: "b"}, []string{"b"}
	c := newCluster()
	c.start(t, 1, reportOfA())
	c.start(t, 2, metadata.Report{
		Settings: settings("b"), Home: 2, Imports: []metadata.Shard{promoted, record(2, "b")},
		Copies: []metadata.HeldCopy{held(2, metadata.OwnCopy, 10, 9), held(1, "y", 11, 7)},
	})
	if s := c.Shard(1); s.Live() {
		t.Fatalf("got %+v, want it to wait until node a has made its own store a replica", s)
	}
	a := reportOfA()
	a.Home, a.Imports, a.Copies = 3, nil, append(a.Copies, held(3, metadata.OwnCopy, 0, 0))
	c.start(t, 1, a)
	s := c.Shard(1)
	if s.Node != 2 || s.Source != "y" || s.Epoch != 2 || s.Incarnation <= 11 {
		t.Errorf("got %+v, want it promoted on b's copy", s)
	}
	if old := s.Copy(metadata.CopyID{Node: 1, Name: metadata.OwnCopy}); old == nil || old.Status != metadata.Stale {
		t.Errorf("a's own copy is %+v, want it kept as stale", old)
	}
}

func TestAShardThatOneFolderKnowsAsRetiredDoesNotStart(t *testing.T) {
	retired := record(1, "a")
	retired.Phase, retired.Epoch, retired.Awaits = metadata.Removed, 1, nil
	c := newCluster()
	c.start(t, 1, reportOfA())
	c.start(t, 2, metadata.Report{
		Settings: settings("b"), Home: 2, Imports: []metadata.Shard{retired, record(2, "b")},
		Copies: []metadata.HeldCopy{held(2, metadata.OwnCopy, 10, 9)},
	})
	if s := c.Shard(1); s.Phase != metadata.Removed || s.Lost || len(s.Copies) != 1 || s.Copies[0].Status != metadata.Stale {
		t.Errorf("got %+v, want it removed, with its copy kept", s)
	}
	if s := c.Shard(2); s.Phase != metadata.Joining || s.Node != 2 {
		t.Errorf("got %+v, want it joining on b", s)
	}
}

func TestRemovingAnAwaitedNodeLetsItsShardStartFromABackup(t *testing.T) {
	c, a := newCluster(), reportOfA()
	c.start(t, 1, a)
	a.Imports, a.Remove = nil, []string{"b"}
	c.start(t, 1, a)
	if s := c.Shard(2); s.Phase != metadata.Joining || s.Node != 1 || s.Source != "x" || !s.Promoted() {
		t.Errorf("got %+v, want it promoted on a", s)
	}
}

func TestALateImportDoesNotStopAShardThatHasStarted(t *testing.T) {
	c, a := newCluster(), reportOfA()
	a.Imports = a.Imports[:1]
	c.start(t, 1, a)
	before, late := *c.Shard(1), record(1, "a")
	late.Epoch, late.Incarnation = 5, before.Incarnation+1
	c.start(t, 2, metadata.Report{Settings: settings("b"), Home: 2, Imports: []metadata.Shard{late}})
	if s := c.Shard(1); !s.Live() || s.Incarnation != before.Incarnation {
		t.Errorf("got %+v, want %+v", s, before)
	}
}
