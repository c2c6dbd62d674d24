package mosquitto

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// FuzzImport holds whatever is imported to load, and to let the anonymous in from
// the network only if the file spoke of them. A bridge must keep its TLS, and its password to itself.
func FuzzImport(f *testing.F) {
	scripts, _ := filepath.Glob("testdata/*")
	for _, script := range scripts {
		text, _ := os.ReadFile(script)
		for _, step := range regexp.MustCompile(`(?ms)^import[^\n]*\n(.*?)^----`).FindAllSubmatch(text, -1) {
			f.Add(string(step[1]))
		}
	}
	f.Add("certfile /c.pem\nkeyfile /k.pem\n") // TLS, and no listener
	f.Fuzz(func(t *testing.T, text string) {
		plain := strings.ReplaceAll(text, "\x00", "") // it may be UTF-16
		if strings.Contains(plain, "include_dir") {
			return // that could name any folder
		}
		t.Chdir(t.TempDir())
		save(t, "mosquitto.conf", text)
		result, err := Import("mosquitto.conf")
		if err != nil {
			return
		}
		checkBridges(t, result, plain)
		for _, e := range load(t, result).Effective() {
			local := len(result.Listen) == 1 && e.Listener.Address == "127.0.0.1:1883" // Mosquitto's own default
			if e.Config.AllowAnonymous && (e.Listener.Scheme == "" || !local && !strings.Contains(plain, "allow_anonymous")) {
				t.Fatalf("anybody may connect under:\n%s", result.TOML())
			}
		}
	})
}

func checkBridges(t *testing.T, result *Result, text string) {
	var files reader
	if err := files.readFile("mosquitto.conf", false); err != nil {
		t.Fatal(err)
	}
	connections, withoutTLS, guarded := 0, 0, false
	for _, o := range files.options {
		switch o.name {
		case "connection":
			connections, withoutTLS, guarded = connections+1, withoutTLS+1, false
		case "bridge_cafile", "bridge_capath", "bridge_psk":
			if !guarded {
				withoutTLS, guarded = withoutTLS-1, true
			}
		case "remote_password", "password", "local_password":
			// The import itself writes neither of these marks, so such a password is not there by chance.
			if len(o.value) > 5 && strings.Count(text, o.value) == 1 && strings.ContainsAny(o.value, "!~") && strings.Contains(result.TOML(), o.value) {
				t.Fatalf("the password %q is in:\n%s", o.value, result.TOML())
			}
		}
	}
	if len(result.bridges)+len(result.bridgesLeftOut) != connections {
		t.Fatalf("%d connections give:\n%s", connections, result.TOML())
	}
	for _, b := range slices.Concat(result.bridges, result.bridgesLeftOut) {
		if !strings.HasPrefix(b.URL, "mqtts://") {
			withoutTLS--
		}
	}
	if withoutTLS < 0 {
		t.Fatalf("a bridge has lost its TLS in:\n%s", result.TOML())
	}
	for _, file := range result.PasswordFiles {
		if filepath.Base(file.Name) != file.Name {
			t.Fatalf("a password would go to %q", file.Name)
		}
	}
}
