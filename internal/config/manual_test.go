package config

import (
	"regexp"
	"strings"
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

func TestManualsBoundsAreTheLastValuesAccepted(t *testing.T) {
	for _, bound := range []struct{ name, last, past string }{
		{"soap-max-depth", "8", "7"}, {"soap-max-depth", "10000", "10001"}, {"soap-max-messages", "10000", "10001"},
		{"hook-cache-ttl", "1s", "999ms"}, {"flap-count", "1000", "1001"},
		{"cluster-name", strings.Repeat("a", 64), strings.Repeat("a", 65)}, {"group", strings.Repeat("a", 64), strings.Repeat("a", 65)},
		{"backups", "1", "0"}, {"backups", "8", "9"}, {"lease", "200ms", "199ms"},
		{"expect-nodes", "1", "0"}, {"expect-nodes", "256", "257"},
		{"max-packet-size", "64", "63"}, {"max-packet-size", "256MiB", "268435457"},
		{"receive-maximum", "65535", "65536"}, {"max-in-flight", "65535", "65536"}, {"max-topic-aliases", "65535", "65536"},
		{"max-held-messages", "65535", "65536"}, {"max-held-size", "64MiB", "67108865"},
	} {
		mustLoad(t, nil, "--"+bound.name, bound.last)
		_, err := loaderWith(t, "--"+bound.name, bound.past).Load(nil)
		wantError(t, err, "--"+bound.name+": ")
	}
}

func TestManualListsEveryOptionAndItsSiteLoads(t *testing.T) {
	manual, err := textfile.Read("../../docs/listeners.md", int64(MiB))
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range optionNames {
		if _, isSetting := new(Config).setting(name); !isSetting || !strings.Contains(manual, "`"+name+"`") {
			t.Errorf("%s is no setting, or is not in the manual", name)
		}
	}
	mustLoad(t, nil, "--config", save(t, regexp.MustCompile("(?s)```toml\n(.*?)```").FindStringSubmatch(manual)[1]))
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
