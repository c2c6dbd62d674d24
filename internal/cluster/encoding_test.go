package cluster

import (
	"bytes"
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/control"
	"github.com/heirmq/heirmq/internal/cluster/metadata"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

// The files in testdata are what nodes have on their disks and send to each other. Never
// change one: a later release must still read it. Add another for what is new.
func readGolden(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	check(t, err)
	var compact bytes.Buffer
	check(t, json.Compact(&compact, data))
	return compact.Bytes()
}

// expectReadWhole wants every field of a file to be known, and to be written again as it is.
func expectReadWhole[T any](t *testing.T, name string) {
	t.Helper()
	var value T
	golden := readGolden(t, name)
	check(t, json.Unmarshal(golden, &value))
	if again, err := json.Marshal(value); err != nil || !bytes.Equal(again, golden) {
		t.Errorf("%s is written again as\n%s\n%v", name, again, err)
	}
}

func TestEncodingsOfTheControlLog(t *testing.T) {
	t.Parallel()
	expectReadWhole[control.Saved](t, "control-file.json")
	expectReadWhole[metadata.Change](t, "change.json")
	expectReadWhole[[]control.Message](t, "messages.json")
	expectReadWhole[control.Presence](t, "presence.json")
}

func TestNodeStartsOnAStoredControlFile(t *testing.T) {
	t.Parallel()
	options := named(redistest.Start(t).URL(), "a", time.Second)
	options.File = &memoryFile{data: readGolden(t, "control-file.json")}
	view := start(t, options).View()
	if view.Log.Cluster.ID != 9007199254740993 || view.Self.Incarnation <= 1700000000000001 || view.Coordinator != "a" {
		t.Errorf("%+v", view.Log)
	}
	// That shard is only in the entry that the file has yet to apply.
	if old := memberIn(view, 'b'); old.Name != "b" || old.State != Removed {
		t.Errorf("%+v", old)
	}
}
