package replica

import (
	"bytes"
	"encoding/gob"
	"reflect"
	"testing"

	"github.com/heirmq/heirmq/internal/store"
)

// These types spell out the protocol as released nodes speak it. gob silently drops a
// field whose name the other side lacks, so renaming one, here or in the store, would
// lose data during a rolling upgrade.
type (
	releasedHead   struct{ Run, Position uint64 }
	releasedChange struct {
		From, To   releasedHead
		Writes     []byte
		FreedBytes uint64
	}
	releasedStretch struct {
		At           releasedHead
		Writes, Next []byte
	}
	releasedRequest struct {
		Attempt uint64
		Begin   *releasedHead
		Changes []releasedChange
		Stretch *releasedStretch
		Floor   uint64
	}
	releasedResponse struct {
		Attempt uint64
		Copy    string
		Head    releasedHead
		Whole   bool
		Fault   string
	}
)

// expectDecodedAs encodes one value, and checks that it is decoded as the other.
func expectDecodedAs[Sent, Received any](t *testing.T, sent Sent, want Received) {
	t.Helper()
	var encoded bytes.Buffer
	if err := gob.NewEncoder(&encoded).Encode(sent); err != nil {
		t.Fatal(err)
	}
	var got Received
	if err := gob.NewDecoder(&encoded).Decode(&got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%+v was decoded as %+v, %v; want %+v", sent, got, err, want)
	}
}

func TestRequestsKeepTheReleasedEncoding(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		ours     appendRequest
		released releasedRequest
	}{
		"probe": {appendRequest{Attempt: 1}, releasedRequest{Attempt: 1}},
		"start of a snapshot": {
			appendRequest{Attempt: 1, Begin: &store.Head{Run: 2, Position: 3}},
			releasedRequest{Attempt: 1, Begin: &releasedHead{2, 3}},
		},
		"commits and a stretch": {
			appendRequest{
				Attempt: 1, Floor: 2,
				Changes: []store.Change{{From: store.Head{Run: 3, Position: 4}, To: store.Head{Run: 5, Position: 6}, Writes: []byte("batch"), FreedBytes: 7}},
				Stretch: &store.Stretch{At: store.Head{Run: 5, Position: 6}, Writes: []byte("keys"), Next: []byte("next")},
			},
			releasedRequest{
				Attempt: 1, Floor: 2,
				Changes: []releasedChange{{releasedHead{3, 4}, releasedHead{5, 6}, []byte("batch"), 7}},
				Stretch: &releasedStretch{releasedHead{5, 6}, []byte("keys"), []byte("next")},
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			expectDecodedAs(t, test.ours, test.released)
			expectDecodedAs(t, test.released, test.ours)
		})
	}
}

func TestResponsesKeepTheReleasedEncoding(t *testing.T) {
	t.Parallel()
	ours := appendResponse{Attempt: 1, Copy: "NAME", Head: store.Head{Run: 2, Position: 3}, Whole: true, Fault: "full"}
	released := releasedResponse{1, "NAME", releasedHead{2, 3}, true, "full"}
	expectDecodedAs(t, ours, released)
	expectDecodedAs(t, released, ours)
}

func TestMemberKeyKeepsItsStoredForm(t *testing.T) {
	t.Parallel()
	if key := MemberKey(1<<32 - 1); key != "member/4294967295" {
		t.Errorf("the key is %q", key)
	}
}
