package tagtable

import "testing"

func decoded(t *testing.T, encoded string) Edit {
	t.Helper()
	edit, err := DecodeEdit("c", []byte(encoded))
	if err != nil {
		t.Fatal(err)
	}
	return edit
}

func TestAnEditReplacesARowButNotItsCountOrASnapshot(t *testing.T) {
	var table Table
	north, south := decoded(t, `{"region":["north"]}`), decoded(t, `{"region":["south"]}`)
	if first, repeat := table.Apply(north), table.Apply(north); !first || repeat {
		t.Fatalf("changed %v and then %v", first, repeat)
	}
	table.Row("c").Messages.Store(7)
	snapshot := table.Snapshot()
	table.Apply(south)
	if row := table.Row("c"); !row.Set().Equal(south.Tags) || row.Messages.Load() != 7 {
		t.Errorf("the row has %s and %d messages", row.Set().JSON(), row.Messages.Load())
	}
	if !table.Apply(Edit{ClientID: "c"}) || table.Len() != 0 {
		t.Error("an edit with no tags left the row")
	}
	if got := snapshot.Row("c").Set(); !got.Equal(north.Tags) {
		t.Errorf("the snapshot has %s", got.JSON())
	}
}
