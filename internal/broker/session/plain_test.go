package session

import (
	"encoding/json"
	"testing"
)

// versions are in order. A later incarnation counts from the start again.
var versions = []Version{{1, 0}, {1, 1}, {1, 1 << 63}, {2, 0}, {2, 1}, {1 << 63, 0}}

func TestASpanCoversFromItsStartToBeforeItsEnd(t *testing.T) {
	for at, v := range versions {
		if (*Span)(nil).Covers(7, v) || !(&Span{Shard: 7}).Covers(7, v) {
			t.Errorf("%v: no span must not cover it, and one from birth must", v)
		}
		for from := range versions {
			if v.Before(versions[from]) != (at < from) {
				t.Errorf("%v is on the wrong side of %v", v, versions[from])
			}
			for until := from; until <= len(versions); until++ {
				span := Span{Shard: 7, From: versions[from]}
				if until < len(versions) {
					span.Until = versions[until]
				}
				if want := from <= at && at < until; span.Covers(7, v) != want || span.Covers(8, v) {
					t.Errorf("%+v and %v: want %v for its own shard, and false for another", span, v, want)
				}
			}
		}
	}
}

func TestAStoredRecordKeepsItsKindAndItsRoutedID(t *testing.T) {
	id := ID{Born: 5, Shard: 1, Moves: 3}
	if (&Record{SessionID: id}).Plain() {
		t.Error("a session that has no span is plain")
	}
	for _, c := range []struct {
		span  Span
		plain bool
		moves uint32
	}{
		{Span{Shard: 1}, true, 3},
		{Span{Shard: 2, From: Version{1, 4}}, true, 3},
		{Span{Shard: 1, Until: Version{1, 4}}, false, 0},
		{Span{Shard: 2, From: Version{1, 4}, Until: Version{2, 1}, Moves: 1}, false, 1},
	} {
		stored, err := json.Marshal(Record{SessionID: id, Routed: &c.span})
		var r Record
		if err != nil || json.Unmarshal(stored, &r) != nil || r.Routed == nil || *r.Routed != c.span {
			t.Fatalf("%+v is stored as %s: %v", c.span, stored, err)
		}
		if want := (ID{Born: 5, Shard: 1, Moves: c.moves}); r.Plain() != c.plain || r.RoutedID() != want {
			t.Errorf("%+v: plain is %v, and the id %v; want %v and %v", c.span, r.Plain(), r.RoutedID(), c.plain, want)
		}
	}
}
