package textfile_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/textfile"
)

func TestTokenFilesAsPeopleSaveThem(t *testing.T) {
	path := filepath.Join(t.TempDir(), "token")
	read := func(saved string) (string, error) {
		if err := os.WriteFile(path, []byte(saved), 0o600); err != nil {
			t.Fatal(err)
		}
		return textfile.ReadToken(path)
	}
	for _, saved := range []string{"s3/cr=", "s3/cr=\n", "\ufeffs3/cr=\r\n\r\n", " s3/cr=\u00a0\t", "\xff\xfes\x003\x00/\x00c\x00r\x00=\x00\r\x00\n\x00"} {
		if token, err := read(saved); token != "s3/cr=" || err != nil {
			t.Errorf("%q: got %q, %v", saved, token, err)
		}
	}
	for _, saved := range []string{"", " \n", "Bearer s3cr", "s3cr\ns3cr", "s3crét"} {
		_, err := read(saved)
		if err == nil || !strings.Contains(err.Error(), path) || !strings.Contains(err.Error(), "on one line") || strings.Contains(err.Error(), "s3cr") {
			t.Errorf("%q: the error %v must name the file and the cause, and not quote the token", saved, err)
		}
	}
}
