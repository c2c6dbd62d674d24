package textfile_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/textfile"
)

const limitBytes = 32

func readSaved(t *testing.T, saved string) (string, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "saved.txt")
	if err := os.WriteFile(path, []byte(saved), 0o400); err != nil {
		t.Fatal(err)
	}
	return textfile.Read(path, limitBytes)
}

func TestEveryWayOfSavingReadsAlike(t *testing.T) {
	const want = "é\nb\n"
	for name, saved := range map[string]string{
		"UTF-8":            want,
		"UTF-8 with a BOM": "\xef\xbb\xbfé\nb\n",
		"CRLF":             "é\r\nb\r\n",
		"CR":               "é\rb\r",
		"UTF-16LE":         "\xff\xfe\xe9\x00\r\x00\n\x00b\x00\r\x00\n\x00",
		"UTF-16BE":         "\xfe\xff\x00\xe9\x00\n\x00b\x00\n",
	} {
		if got, err := readSaved(t, saved); err != nil || got != want {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, want)
		}
	}
}

func TestShortAndFullFilesAreWhole(t *testing.T) {
	for _, saved := range []string{"", "a", "ab", strings.Repeat("a", limitBytes)} {
		if got, err := readSaved(t, saved); err != nil || got != saved {
			t.Errorf("got %q, %v; want %q", got, err, saved)
		}
	}
}

func TestRefusalsNameTheFileAndTheCause(t *testing.T) {
	for name, test := range map[string]struct{ saved, want string }{
		"Latin-1":             {"a\r\ncaf\xe9\r\n", "saved.txt:2: this is not UTF-8"},
		"Latin-1 after a BOM": {"\xef\xbb\xbfcaf\xe9", "saved.txt:1: this is not UTF-8"},
		"UTF-16 with no BOM":  {"a\x00b\x00", "saved.txt:1: this is not UTF-8"},
		"one byte too long":   {strings.Repeat("a", limitBytes+1), "saved.txt is larger than the limit of 32 bytes"},
	} {
		if _, err := readSaved(t, test.saved); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %q", name, err, test.want)
		}
	}
}

func TestALenientReadKeepsTheBytesOfOldFiles(t *testing.T) {
	for saved, want := range map[string]string{
		"caf\xe9\r\nb\r\n\x1a":      "caf\xe9\nb\n",
		"\xef\xbb\xbfcaf\xe9":       "caf\xe9",
		"\xff\xfe\xe9\x00\n\x00":    "é\n",
		"a\rb\r":                    "a\nb\n",
		"a\rb\n\x00c\n\x00\x00\x00": "a\rb\n\x00c\n",
	} {
		path := filepath.Join(t.TempDir(), "saved.txt")
		if err := os.WriteFile(path, []byte(saved), 0o400); err != nil {
			t.Fatal(err)
		}
		if got, err := textfile.ReadLenient(path, limitBytes); err != nil || got != want {
			t.Errorf("%q: got %q, %v; want %q", saved, got, err, want)
		}
	}
}

func TestOnlyRegularFilesAreRead(t *testing.T) {
	folder := t.TempDir()
	if _, err := textfile.Read(folder, limitBytes); err == nil || err.Error() != folder+" is not a regular file" {
		t.Errorf("a folder: got %v", err)
	}
	if _, err := textfile.Read(filepath.Join(folder, "absent"), limitBytes); !os.IsNotExist(err) {
		t.Errorf("a missing file: got %v", err)
	}
}
