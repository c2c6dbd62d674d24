package store

import "testing"

func wantReached(t *testing.T, s interface{ Reached() (uint64, error) }, want uint64) {
	t.Helper()
	if got, err := s.Reached(); err != nil || got != want {
		t.Fatalf("it has reached %d, %v; want %d", got, err, want)
	}
}

func beginIncarnation(t *testing.T, s *Store) {
	t.Helper()
	commit(t, s, func(b *Batch) { b.DeleteRow(TableCluster, KeyOpenedAt) })
}

func TestCommitsBetweenIncarnationsDoNotCount(t *testing.T) {
	disk := smallDisk()
	s := open(t, Options{FS: disk, KeepLog: true})
	wantReached(t, s, 0)
	beginIncarnation(t, s)
	commit(t, s, func(b *Batch) { b.PutRow(TableTags, "acknowledged", []byte("x")) })
	reached := s.Log().Head().Position
	wantReached(t, s, reached)

	for range 2 {
		disk = powerCut(disk)
		s = open(t, Options{FS: disk, KeepLog: true})
		commit(t, s, func(b *Batch) { b.PutRow(TableTags, "nobody's", []byte("x")) })
		wantReached(t, s, reached)
	}
	beginIncarnation(t, s)
	wantReached(t, s, reached+5)
}

func TestPromotionDoesNotMakeACopySeemFurther(t *testing.T) {
	s := open(t, Options{FS: smallDisk(), KeepLog: true})
	beginIncarnation(t, s)
	f := follow(t, s)
	f.fill(s, 1<<20)
	reached := s.Log().Head().Position
	wantReached(t, f.copy, reached)

	promoted, err := f.copy.Promote()
	check(t, err)
	check(t, promoted.Close())
	again, err := OpenCopy(Options{Dir: testDir, FS: f.disk})
	check(t, err)
	wantReached(t, again, reached)
	check(t, again.Close())
}

func TestRowsAreThoseOfOneTable(t *testing.T) {
	s := open(t, Options{FS: smallDisk()})
	commit(t, s, func(b *Batch) {
		b.PutRow(TableTags, "a", []byte("tag"))
		b.PutRow(TableCluster, "b", []byte("member"))
	})
	// A store that is not replicated does not note its opening.
	for table, want := range map[Table]map[string][]byte{TableTags: {"a": []byte("tag")}, TableCluster: {"b": []byte("member")}} {
		rows, err := s.Rows(table)
		check(t, err)
		wantEqual(t, rows, want)
	}
	if row, err := s.Row(TableCluster, "a"); row != nil || err != nil {
		t.Errorf("got %q, %v", row, err)
	}
}
