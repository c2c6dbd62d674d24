package e2e

import (
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

// TestSpread runs the protocol, successor, tag, strategy and operator tests again, with
// their clients spread over three nodes. To choose among them:
//
//	go test ./e2e -run TestSpread/TestWillDelay
func TestSpread(t *testing.T) {
	mqtttest.OneProcess(t, "it would run itself without end")
	t.Parallel()
	_, pattern, chosen := strings.Cut(flag.Lookup("test.run").Value.String(), "/")
	if !chosen {
		pattern = "^(" + strings.Join(testsIn(t, "protocol_*", "succession_*", "tags_*", "strategies_*", "admin_*"), "|") + ")$"
	}
	mqtttest.Spread(t, redistest.Start(t).URL(), pattern)
}

// testsIn returns the names of the tests in the files that match.
func testsIn(t *testing.T, patterns ...string) (names []string) {
	t.Helper()
	declaration := regexp.MustCompile(`(?m)^func (Test\w+)\(`)
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(pattern)
		if len(paths) == 0 {
			t.Fatalf("no file matches %s", pattern)
		}
		for _, path := range paths {
			source, err := os.ReadFile(path)
			mqtttest.Check(t, err)
			for _, match := range declaration.FindAllSubmatch(source, -1) {
				names = append(names, string(match[1]))
			}
		}
	}
	return names
}
