package simulation

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// A mutation takes one rule out of the shipped source.
type mutation struct {
	rule, file, old, new string
	// seed is known to fail. The next ones are tried too, since a change to the protocol changes what a seed draws.
	seed int
}

var mutations = []mutation{
	{"rule 1", "control/lease.go", "caughtUp && m.running() && ends.After", "ends.After", 1},
	{"rule 2", "replication/primary.go", "p.shard == nil || p.shard.Short()", "p.shard == nil", 13},
	{"rule 3", "metadata/copies.go", " || !s.Compare && !c.Complete()", "", 120},
	{"rule 3", "replication/replica.go", "if incarnation <= r.ended {", "if false {", 28},
	{"rule 4", "controller/copies.go", "return s.Phase == metadata.Up && !s.Short() && len(s.Unbacked()) == 0", "return !s.Live() || len(s.Unbacked()) == 0", 120},
	{"rule 5", "controller/shards.go", "len(s.Unbacked()) > 0 || ", "", 3},
	{"rule 6", "control/machine.go", "{ m.stalled = stalled }", "{}", 16},
	{"rule 7", "control/machine.go", "m.admitted = metadata.NodeID(m.newID()), 0, false", "m.admitted = m.saved.ID, 0, false", 22},
	{"rule 8", "controller/voters.go", "case len(voters) != 2 ||", "case len(voters) < 2 ||", 9},
}

// TestEachRuleIsNeeded runs TestSeeds on source that lacks one rule, and expects that rule's own check to fail.
func TestEachRuleIsNeeded(t *testing.T) {
	if testing.Short() {
		t.Skip("it builds the simulation again for each rule")
	}
	for _, m := range mutations {
		t.Run(m.rule, func(t *testing.T) {
			binary := filepath.Join(t.TempDir(), "mutant.exe")
			build := exec.CommandContext(t.Context(), "go", "test", "-c", "-o", binary, "-overlay", m.overlay(t), "-vet=off", "-ldflags=-s -w", ".")
			if output, err := build.CombinedOutput(); err != nil {
				t.Fatalf("%v: %s", err, output)
			}
			t.Log(m.firstViolation(t, binary))
		})
	}
}

// firstViolation runs seeds until one breaks the rule.
func (m mutation) firstViolation(t *testing.T, binary string) string {
	run := exec.CommandContext(t.Context(), binary, "-test.run=^TestSeeds$", "-test.v")
	run.Env = append(os.Environ(), fmt.Sprintf("HEIRMQ_TEST_SEEDS=%d-%d", m.seed, m.seed+1000))
	output, err := run.StdoutPipe()
	check(t, err)
	check(t, run.Start())
	t.Cleanup(func() { _ = run.Wait() }) // The test's context has ended by then, and killed it.
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if strings.Contains(lines.Text(), ": "+m.rule+": ") {
			return strings.TrimSpace(lines.Text())
		}
	}
	t.Fatalf("no seed breaks %s", m.rule)
	return ""
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// overlay writes the changed source, and returns the file that tells the go command to use it.
func (m mutation) overlay(t *testing.T) string {
	shipped, err := filepath.Abs(filepath.Join("..", m.file))
	check(t, err)
	source, err := os.ReadFile(shipped)
	check(t, err)
	if count := strings.Count(string(source), m.old); count != 1 {
		t.Fatalf("%s has %q %d times, and not once", m.file, m.old, count)
	}
	changed, overlay := filepath.Join(t.TempDir(), "changed.go"), filepath.Join(t.TempDir(), "overlay.json")
	check(t, os.WriteFile(changed, []byte(strings.Replace(string(source), m.old, m.new, 1)), 0o600))
	replacements, err := json.Marshal(map[string]any{"Replace": map[string]string{shipped: changed}})
	check(t, err)
	check(t, os.WriteFile(overlay, replacements, 0o600))
	return overlay
}
