package succession

import (
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"
)

// TestScenarios runs the scripts in testdata, whose commands [world] lists. The
// directive "new" starts from nothing, and "then" goes on. Below the dashes are
// the actions expected; go test -rewrite writes them afresh.
func TestScenarios(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		var w *world
		datadriven.RunTest(t, path, func(t *testing.T, step *datadriven.TestData) string {
			if step.Cmd == "new" {
				w = newWorld(t)
			} else if step.Cmd != "then" {
				step.Fatalf(t, "a step starts with new or then")
			}
			w.output.Reset()
			for line := range strings.Lines(step.Input) {
				w.run(line)
			}
			if w.output.Len() == 0 {
				return "nothing"
			}
			return w.output.String()
		})
	})
}
