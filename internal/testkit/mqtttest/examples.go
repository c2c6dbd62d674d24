package mqtttest

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// An Example is a block of shell commands in the manual.
type Example struct {
	Script string
	// Output is the text block that follows it at once; empty if there is none.
	Output string
}

var exampleBlocks = regexp.MustCompile("(?s)```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?")

// ShellExamples returns the sh blocks of a Markdown file, in order.
func ShellExamples(t testing.TB, path string) (examples []Example) {
	t.Helper()
	page, err := os.ReadFile(path)
	Check(t, err)
	for _, match := range exampleBlocks.FindAllStringSubmatch(strings.ReplaceAll(string(page), "\r\n", "\n"), -1) {
		examples = append(examples, Example{Script: match[1], Output: match[2]})
	}
	if len(examples) == 0 {
		t.Fatalf("%s has no examples", path)
	}
	return examples
}

// Run starts the example in a new folder, and stops at its first failure.
// Addresses are pairs: one that the manual shows, and the test's own to put in
// its place. Nothing else is changed.
func (e Example) Run(t testing.TB, addresses ...string) *Process {
	t.Helper()
	command := exec.Command(Need(t, "sh"), "-ec", strings.NewReplacer(addresses...).Replace(e.Script))
	command.Dir = t.TempDir()
	// With no more than this, neither a proxy nor a .curlrc applies.
	command.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + command.Dir}
	return RunCommand(t, command)
}
