package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func goCommand(t *testing.T, args ...string) string {
	t.Helper()
	output, err := exec.Command("go", args...).CombinedOutput()
	if err != nil {
		t.Fatalf("go %q: %v\n%s", args, err, output)
	}
	return string(output)
}

func TestNoticesCoverAllThatIsLinked(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "heirmq")
	goCommand(t, "build", "-buildvcs=false", "-ldflags=-s -w", "-o", binary, "../../cmd/heirmq")
	text, err := notices(binary)
	if err != nil {
		t.Fatal(err)
	}
	var wanted []string
	for line := range strings.Lines(goCommand(t, "version", "-m", binary)) {
		if fields := strings.Fields(line); fields[0] == "dep" {
			wanted = append(wanted, "\n======== "+fields[1]+" "+fields[2]+" ========\n\n-------- ")
		}
	}
	if got := strings.Count(text, "\n======== "); len(wanted) == 0 || got != len(wanted)+1 {
		t.Errorf("%d components for %d modules and the standard library", got, len(wanted))
	}
	for path := range strings.Lines(goCommand(t, "list", "-deps", "-buildvcs=false", "../../cmd/heirmq")) {
		if vendored, found := strings.CutPrefix(path, "vendor/golang.org/x/"); found {
			module, _, _ := strings.Cut(vendored, "/")
			wanted = append(wanted, "-- src/vendor/golang.org/x/"+module+"/LICENSE --")
		}
	}
	for _, want := range append(wanted, "Go's standard library go1.", "-- src/vendor/golang.org/x/net/PATENTS --", "-- NOTICE --", "Apache License") {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing", want)
		}
	}
}

func TestAModuleNeedsALicence(t *testing.T) {
	t.Chdir(t.TempDir())
	save := func(path, text string) {
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	save("go.mod", "module example.com/app\ngo 1.26\nrequire example.com/lib v1.0.0\nreplace example.com/lib => ./lib\n")
	save("main.go", "package main\nimport _ \"example.com/lib/used/deep\"\nfunc main() {}\n")
	save("lib/go.mod", "module example.com/lib\n")
	save("lib/NOTICE", "a notice is no licence")
	save("lib/used/deep/license.go", "package deep // source code\n")
	save("lib/used/LICENSE.txt", "the terms of a part")
	save("lib/unused/LICENSE", "terms that do not apply")
	goCommand(t, "build", "-buildvcs=false", "-o", "app", ".")
	if _, err := notices("app"); err == nil || !strings.Contains(err.Error(), "example.com/lib v1.0.0: there is no licence file") {
		t.Errorf("got %v", err)
	}

	save("lib/COPYING", "the terms of the whole")
	text, err := notices("app")
	if err != nil {
		t.Fatal(err)
	}
	for words, want := range map[string]bool{"of the whole": true, "of a part": true, "a notice is": true, "do not apply": false, "// source code": false} {
		if strings.Contains(text, words) != want {
			t.Errorf("whether the notices hold %q is not %t", words, want)
		}
	}
}
