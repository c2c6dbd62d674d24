package config

import (
	"fmt"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"github.com/heirmq/heirmq/internal/broker/limits"
	"github.com/heirmq/heirmq/internal/textfile"
)

// FuzzSettings reads text as a file, and as each kind of value that has a form of our own.
func FuzzSettings(f *testing.F) {
	for _, seed := range []string{
		"listen = ['wss://[::1]:8443/mqtt?proxy-protocol=true', 'unix://s']\nmax-connections = 50_000\nallow-anonymous = true\n",
		"\"max-packet-size\" = '1.5MB' # note\nlease = \"1m30s\"\nmax-keep-alive = 0\ndata = 'd'\ncluster = 'redis://a'\n",
		"tags-from = ['a=jwt:b']\nshare-strategy = ['g=sticky-topic']\nweb = 'http://:1'\nweb-origins = ['https://a']\nredis-channels = ['a/#']\n",
		`"\u001b\n" = 1` + "\n" + `"\u001b\n" = 2`, "a = \x1b", "[a\n",
		soundBridge + "[[bridge]]\nid = 'b'\nurl = 'ws://b'\nprotocol = 5\npassword-file = 'p'\n[[bridge.topics]]\nfilter = '#'\nqos = 1",
		"wss://a/b?acl-file=a%26b c&tls-ciphers=ECDHE+AESGCM&password-file=", "16MiB", "1.5 kB", "ws://[fe80::1%25eth0]/a%20b", "mqtt://localhost?proxy-protocol=1", "HTTPS://App.example.com:443/",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if size, err := limits.ParseSize(text); err == nil && size < 1<<53 { // the library counts in floats
			if again, err := limits.ParseSize(size.String()); err != nil || again != size || size < 0 {
				t.Fatalf("%q is %v, which came back as %v, %v", text, size, again, err)
			}
		}
		if origin, err := Origin(text); err == nil {
			if again, err := Origin(origin); err != nil || again != origin {
				t.Fatalf("%q is %q, which came back as %q, %v", text, origin, again, err)
			}
		}
		if l, err := ParseListener(text); err == nil {
			if again, err := ParseListener(l.URL()); err != nil || !reflect.DeepEqual(again, l) {
				t.Fatalf("%q is %+v, which came back as %+v, %v", text, l, again, err)
			}
		}
		checkFile(t, save(t, text))
	})
}

// checkFile holds a file to set what flags would, given the values that the library decodes.
func checkFile(t *testing.T, path string) {
	got, want := Default(), Default()
	if err := got.applyFile(path); err != nil {
		if !strings.HasPrefix(err.Error(), path) || strings.ContainsAny(err.Error(), "\n\x1b") {
			t.Fatalf("%q is not one plain line that names the file", err)
		}
		return
	}
	text, _ := textfile.Read(path, int64(maxFileSize))
	var decoded map[string]any
	if err := toml.Unmarshal([]byte(text), &decoded); err != nil {
		t.Fatal(err)
	}
	for _, s := range want.settings() {
		value, given := decoded[s.name]
		if !given {
			continue
		}
		items, isList := value.([]any)
		if !isList {
			items = []any{value}
		}
		var texts []string
		for _, item := range items {
			texts = append(texts, fmt.Sprint(item))
		}
		if err := s.assign(texts, filepath.Dir(path)); err != nil {
			t.Fatal(err)
		}
		delete(decoded, s.name)
	}
	// Bridges have no flags, so they are only counted.
	if tables, _ := decoded[bridgeTables].([]any); len(tables) == len(got.Bridges) {
		want.Bridges = got.Bridges
		delete(decoded, bridgeTables)
	}
	if wantConfig(t, got, want); len(decoded) > 0 {
		t.Fatalf("%v was ignored", decoded)
	}
}
