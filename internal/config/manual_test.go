package config

import (
	"regexp"
	"testing"

	"github.com/heirmq/heirmq/internal/textfile"
)

func readManual(t *testing.T) string {
	t.Helper()
	manual, err := textfile.Read("../../docs/configuration.md", int64(MiB))
	if err != nil {
		t.Fatal(err)
	}
	return manual
}

func TestManualListsEverySettingWithItsDefault(t *testing.T) {
	listed := map[string]string{}
	row := regexp.MustCompile("(?m)^\\| `([a-z0-9-]+)` \\| (?:`([^`]+)`|none|host name) \\|")
	for _, match := range row.FindAllStringSubmatch(readManual(t), -1) {
		listed[match[1]] = match[2]
	}
	for _, s := range new(Config).settings() {
		if got, found := listed[s.name]; !found || got != s.defaultText {
			t.Errorf("the manual has no row for %s with the default %q", s.name, s.defaultText)
		}
		delete(listed, s.name)
	}
	for name := range listed {
		t.Errorf("the manual lists %s, which is not a setting", name)
	}
}

func TestManualsExamplesLoad(t *testing.T) {
	examples := regexp.MustCompile("(?s)```toml\n(.*?)```").FindAllStringSubmatch(readManual(t), -1)
	if len(examples) == 0 {
		t.Fatal("the manual has no TOML example")
	}
	for _, example := range examples {
		if _, err := loaderWith(t, "--config", save(t, example[1])).Load(nil); err != nil {
			t.Error(err)
		}
	}
}
