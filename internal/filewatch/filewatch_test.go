package filewatch

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, text string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	check(t, os.WriteFile(path, []byte(text), 0o600))
}

func replace(t *testing.T, path, text string) {
	t.Helper()
	write(t, path+".new", text)
	check(t, os.Rename(path+".new", path))
}

func link(t *testing.T, path, target string) {
	t.Helper()
	check(t, os.Symlink(target, path+".new"))
	check(t, os.Rename(path+".new", path))
}

func swap(t *testing.T, path, text string) {
	t.Helper()
	target := filepath.Join(t.TempDir(), "target")
	write(t, target, text)
	link(t, path, target)
}

func expectSilence(t *testing.T, w *Watch, polls int) {
	t.Helper()
	for poll := range polls {
		if w.Poll() != nil {
			t.Fatalf("a change is reported at poll %d", poll)
		}
	}
}

// expectReport expects one, after the poll that sees the change and so many more.
func expectReport(t *testing.T, w *Watch, polls int) State {
	t.Helper()
	expectSilence(t, w, polls)
	state := w.Poll()
	if state == nil {
		t.Fatal("no change is reported")
	}
	expectSilence(t, w, 2*pollsAfterWrite)
	return state
}

func TestASwappedFolderIsSeenThoughSizeAndTimeAreTheSame(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	in := func(name string) string { return filepath.Join(folder, name) }
	write(t, in("..1/acl"), "topic a\n")
	write(t, in("..2/acl"), "topic b\n")
	link(t, in("..data"), "..1")
	link(t, in("acl"), "..data/acl")
	before := Look(in("acl"))
	then := before[in("acl")].info.ModTime()
	check(t, os.Chtimes(in("..2/acl"), then, then))
	w := New(before)
	expectSilence(t, w, 2*pollsAfterWrite)

	link(t, in("..data"), "..2")
	if got := expectReport(t, w, pollsAfterSwap).Changed(before); !slices.Equal(got, []string{in("acl")}) {
		t.Errorf("changed: %q", got)
	}
}

func TestACertificateWaitsForItsKey(t *testing.T) {
	t.Parallel()
	cert, key := filepath.Join(t.TempDir(), "cert"), filepath.Join(t.TempDir(), "key")
	write(t, cert, "1")
	write(t, key, "1")
	w := New(Look(cert, key))
	swap(t, cert, "2")
	expectSilence(t, w, pollsAfterSwap)
	swap(t, key, "2")
	expectReport(t, w, pollsAfterSwap)
}

func TestAWriterInPlaceMayPause(t *testing.T) {
	t.Parallel()
	acl, other := filepath.Join(t.TempDir(), "acl"), filepath.Join(t.TempDir(), "other")
	write(t, acl, "topic a\ntopic b\n")
	write(t, other, "1")
	w := New(Look(acl, other))
	for _, text := range []string{"", "topic a\n", "topic a\ntop"} {
		write(t, acl, text)
		expectSilence(t, w, pollsAfterWrite)
	}
	check(t, os.Rename(acl, acl+"~")) // as an editor saves
	write(t, acl, "topic a\n")
	expectSilence(t, w, pollsAfterWrite)
	check(t, os.Remove(acl))
	expectSilence(t, w, pollsAfterWrite)
	write(t, acl, "topic a\ntopic c\n")
	expectSilence(t, w, 1)
	swap(t, other, "2") // must not shorten the wait
	expectReport(t, w, pollsAfterWrite)
}

func TestUnfinishedFiles(t *testing.T) {
	t.Parallel()
	block := strings.Repeat("x", blockBytes-1)
	for name, c := range map[string]struct {
		before, after string
		save          func(*testing.T, string, string)
		unfinished    bool
	}{
		"emptied":                     {"a\n", "", write, true},
		"replaced by an empty one":    {"a\n", "", replace, true},
		"empty before too":            {"", "", replace, false},
		"no last line end":            {"a\n", "a\nb", write, false},
		"cut at a block":              {"a\n", block + "x", write, true},
		"a block of whole lines":      {"a\n", block + "\n", write, false},
		"a new file cut at a block":   {"a\n", block + "x", replace, true},
		"a block behind a moved link": {"a\n", block + "x", swap, false},
	} {
		path := filepath.Join(t.TempDir(), "acl")
		write(t, path, c.before)
		before := Look(path)
		c.save(t, path, c.after)
		if got := len(before.Again().Unfinished(before)) > 0; got != c.unfinished {
			t.Errorf("%s: unfinished is %t", name, got)
		}
	}
}
