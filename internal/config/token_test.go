package config

import (
	"strings"
	"testing"
)

func TestTokenFilesAsPeopleSaveThem(t *testing.T) {
	for _, saved := range []string{"s3/cr=", "s3/cr=\n", "\ufeffs3/cr=\r\n\r\n", " s3/cr=\u00a0\t", "\xff\xfes\x003\x00/\x00c\x00r\x00=\x00\r\x00\n\x00"} {
		if token, err := ReadToken(save(t, saved)); token != "s3/cr=" || err != nil {
			t.Errorf("%q: got %q, %v", saved, token, err)
		}
	}
	for _, saved := range []string{"", " \n", "Bearer s3cr", "s3cr\ns3cr", "s3crét"} {
		path := save(t, saved)
		_, err := ReadToken(path)
		if wantError(t, err, path, "on one line"); err != nil && strings.Contains(err.Error(), "s3cr") {
			t.Errorf("%q quotes the token", err)
		}
	}
}
