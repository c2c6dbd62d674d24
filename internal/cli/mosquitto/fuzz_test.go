package mosquitto

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// FuzzImport holds whatever is imported to load, and to let the anonymous in from
// the network only if the file spoke of them.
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
		for _, e := range load(t, result).Effective() {
			local := len(result.Listen) == 1 && e.Listener.Address == "127.0.0.1:1883" // Mosquitto's own default
			if e.Config.AllowAnonymous && (e.Listener.Scheme == "" || !local && !strings.Contains(plain, "allow_anonymous")) {
				t.Fatalf("anybody may connect under:\n%s", result.TOML())
			}
		}
	})
}
