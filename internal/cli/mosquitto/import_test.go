package mosquitto

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"
	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"

	"github.com/heirmq/heirmq/internal/config"
)

func save(t testing.TB, path, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	_ = os.Remove(path) // some file systems sync a file that is overwritten
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

// load saves the result in the working folder, and reads it as serve does.
func load(t *testing.T, result *Result) config.Config {
	t.Helper()
	const path = "heirmq.toml"
	save(t, path, result.TOML())
	settings, err := config.NewLoader(new(pflag.FlagSet)).Load([]string{"HEIRMQ_CONFIG=" + path})
	if err != nil {
		t.Fatalf("%v, in:\n%s", err, result.TOML())
	}
	if len(settings.Bridges) != len(result.bridges) {
		t.Fatalf("%d bridges are read from:\n%s", len(settings.Bridges), result.TOML())
	}
	for i, read := range settings.Bridges {
		meant := result.bridges[i]
		for at, path := range meant.Files() {
			if *path != "" && filepath.Base(*path) == filepath.Base(*read.Files()[at]) {
				*path = *read.Files()[at] // which the loader has completed
			}
		}
		if !reflect.DeepEqual(read, meant) {
			t.Fatalf("%+v is read as %+v, from:\n%s", meant, read, result.TOML())
		}
	}
	return settings
}

// outcome imports mosquitto.conf, and leaves out the notes that nearly every file gets.
func outcome(t *testing.T, withDefaults bool) string {
	t.Helper()
	result, err := importOn("gateway", "mosquitto.conf")
	if err != nil {
		return "error: " + err.Error() + "\n"
	}
	load(t, result)
	lines := []string{"listen " + strings.Join(result.Listen, " ")}
	if result.ownAccess {
		lines[0] = "listen " + strings.Join(result.Listen, "\n       ")
	}
	for _, s := range result.settings {
		if withDefaults || s.name != "data" {
			lines = append(lines, s.name+" = "+s.value)
		}
	}
	if result.HTTP != "" {
		lines = append(lines, "http = "+result.HTTP)
	}
	for _, b := range result.bridges {
		lines = append(lines, tableOf(&b)...)
	}
	for _, b := range result.bridgesLeftOut {
		lines = append(lines, "# "+b.ID+" "+b.URL)
	}
	for _, file := range result.PasswordFiles {
		lines = append(lines, file.Name+" holds "+strconv.Quote(file.Password))
	}
	labels := map[Effect]string{Looser: "LOOSER", Closed: "CLOSED", Unbridged: "UNBRIDGED", Changed: "changed", Omitted: "omitted"}
	for _, note := range result.Notes {
		if withDefaults || note.Place != "" || note.Effect == Closed {
			lines = append(lines, labels[note.Effect]+" "+note.String())
		}
	}
	folder, _ := os.Getwd()
	return strings.NewReplacer(folder, "$PWD", "mosquitto.conf:", "line ").Replace(strings.TrimSpace(lines[0]) + "\n" + strings.Join(append(lines[1:], ""), "\n"))
}

// In the scripts, "file" saves a file, and "import" imports a mosquitto.conf as
// it is and as Windows editors save it.
func TestScripts(t *testing.T) {
	scripts, err := filepath.Abs("testdata")
	if err != nil {
		t.Fatal(err)
	}
	datadriven.Walk(t, scripts, func(t *testing.T, script string) {
		t.Chdir(t.TempDir())
		datadriven.RunTest(t, script, func(t *testing.T, step *datadriven.TestData) string {
			if step.Cmd == "file" {
				save(t, step.CmdArgs[0].Key, step.Input)
				return ""
			}
			save(t, "mosquitto.conf", step.Input)
			want := outcome(t, step.HasArg("defaults"))
			windows := "\ufeff" + strings.ReplaceAll(step.Input, "\n", " \r\n")
			wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewEncoder().String(windows)
			for _, saved := range []string{windows, wide} {
				save(t, "mosquitto.conf", saved)
				if got := outcome(t, step.HasArg("defaults")); got != want {
					t.Errorf("%s: saved as %.20q, it gives\n%s", step.Pos, saved, got)
				}
			}
			return want
		})
	})
}

func TestOldEditorsMarksAreReadAsMosquittoReadsThem(t *testing.T) {
	t.Chdir(t.TempDir())
	const clean, imported = "listener 1883\npassword_file /p\n", "listen mqtt://:1883\npassword-file = \"/p\"\n"
	for saved, want := range map[string]string{
		"# Gr\xfc\xdfe \x00\n" + clean + "\x00\x00":  imported,
		"listener 1883 # K\xfcche\npassword_file /p": imported,
		strings.ReplaceAll(clean, "\n", "\r\r\n"):    imported,
		strings.ReplaceAll(clean, "\n", "\r"):        imported,
		clean + "\f\n\x1a":                           imported,
		clean + "# was\rallow_anonymous true\n":      imported + "omitted line 3: comment: it goes on past a CR; " + loneCR + "\n",
		"listener 1883\rpassword_file /p\n#":         "error: mosquitto.conf:1: " + loneCR + "\n",
		"password_file /K\xfcche":                    "error: mosquitto.conf:1: password_file: the path is not UTF-8 text; save the file as UTF-8\n",
		"password_file /p\u00a0":                     "error: mosquitto.conf:1: password_file: unexpected character U+00A0 in the path\n",
		"#\x00\n\x00p\x00o\x00r\x00t\x00":            "error: mosquitto.conf:2: this is not UTF-8 text; save the file as UTF-8\n",
	} {
		save(t, "mosquitto.conf", saved)
		if got := outcome(t, false); got != want {
			t.Errorf("%q gives\n%s", saved, got)
		}
	}
}

func TestAnUnusualSpaceMayBeInAFilesName(t *testing.T) {
	t.Chdir(t.TempDir())
	const name = "my\u00a0pass\u200dwords"
	save(t, name, "")
	save(t, "mosquitto.conf", "password_file "+name)
	result, err := Import("mosquitto.conf")
	if err != nil {
		t.Fatal(err)
	}
	if got := load(t, result).PasswordFile; filepath.Base(got) != name {
		t.Errorf("got %q", got)
	}
}

func TestAFilesNameCannotAddASetting(t *testing.T) {
	t.Chdir(t.TempDir())
	save(t, "mosquitto.conf", "include_dir d")
	save(t, "d/a\nallow-anonymous = true\n#.conf", "pid_file x\nlistener 1883\npassword_file /a \"b\"\\ é")
	result, err := Import("mosquitto.conf")
	if err != nil {
		t.Fatal(err)
	}
	if settings := load(t, result); settings.AllowAnonymous || settings.PasswordFile != `/a "b"\ é` {
		t.Errorf("got:\n%s", result.TOML())
	}
}

func TestTheManualsBridgeIsWhatTheImportWrites(t *testing.T) {
	page, err := os.ReadFile("../../../docs/mosquitto.md")
	if err != nil {
		t.Fatal(err)
	}
	shown := regexp.MustCompile("(?s)```text\n(connection .*?)```.*?```toml\n(.*?)```").FindStringSubmatch(strings.ReplaceAll(string(page), "\r\n", "\n"))
	t.Chdir(t.TempDir())
	save(t, "mosquitto.conf", shown[1])
	if got := outcome(t, false); !strings.Contains(got, shown[2]) {
		t.Errorf("got:\n%s", got)
	}
}
