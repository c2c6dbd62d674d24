package replica

import (
	"encoding/gob"
	"encoding/hex"
	"errors"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/cluster/replication"
	"github.com/heirmq/heirmq/internal/store"
)

// Gob drops a field whose name it does not know, so a renaming would break a rolling upgrade
// without an error. The file has a request and a response, with every field set. Never change it.
func TestRequestAndResponseOfAnEarlierReleaseAreReadWhole(t *testing.T) {
	text, err := os.ReadFile("testdata/exchange.hex")
	if err != nil {
		t.Fatal(err)
	}
	var request replication.Request
	var response replication.Response
	decoder := gob.NewDecoder(hex.NewDecoder(strings.NewReader(strings.Join(strings.Fields(string(text)), ""))))
	if err := errors.Join(decoder.Decode(&request), decoder.Decode(&response)); err != nil {
		t.Fatal(err)
	}
	from, to := store.Head{Run: 2, Position: 3}, store.Head{Run: 4, Position: 5}
	want := replication.Request{
		Attempt: 1, Begin: &from, Floor: 7,
		Changes: []store.Change{{From: from, To: to, Writes: []byte("commit"), FreedBytes: 6}},
		Stretch: &store.Stretch{At: to, Writes: []byte("keys"), Next: []byte("next")},
	}
	if !reflect.DeepEqual(request, want) || response != (replication.Response{Attempt: 1, Copy: "COPY", Head: to, Whole: true, Fault: "why"}) {
		t.Errorf("got %+v and %+v", request, response)
	}
}
