package simulation

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// A mutation takes one rule out of the shipped source.
type mutation struct {
	rule, file, old, new string
	// seeds have several that fail, so that a change to the protocol or the models seldom leaves none.
	seeds string
}

var mutations = []mutation{
	{"rule 1", "control/lease.go", "caughtUp && m.running() && ends.After", "ends.After", "200"},
	{"rule 2", "replication/primary.go", "p.shard == nil || p.shard.Short()", "p.shard == nil", "200"},
	{"rule 3", "metadata/copies.go", " || !s.Compare && !c.Complete()", "", "200"},
	{"rule 3", "replication/replica.go", "if incarnation <= r.ended {", "if false {", "200"},
	{"rule 4", "controller/copies.go", "return s.Phase == metadata.Up && !s.Short() && len(s.Unbacked()) == 0", "return !s.Live() || len(s.Unbacked()) == 0", "200"},
	{"rule 5", "controller/shards.go", "if len(s.Unbacked()) > 0 || p.anyShard(", "if false && p.anyShard(", "200"},
	{"rule 6", "control/machine.go", "{ m.stalled = stalled }", "{}", "200"},
	{"rule 7", "control/machine.go", "m.admitted = metadata.NodeID(m.newID()), 0, false", "m.admitted = m.saved.ID, 0, false", "200"},
	{"rule 8", "controller/voters.go", "case len(voters) != 2 ||", "case len(voters) < 2 ||", "200"},
}

// TestEachRuleIsNeeded runs TestSeeds on source that lacks one rule, and expects that rule's own check to fail.
func TestEachRuleIsNeeded(t *testing.T) {
	if testing.Short() {
		t.Skip("it builds the simulation again for each rule")
	}
	for _, m := range mutations {
		t.Run(m.rule, func(t *testing.T) {
			test := exec.CommandContext(t.Context(), "go", "test", "-overlay", m.overlay(t), "-vet=off", "-ldflags=-s -w", "-count=1", "-run=^TestSeeds$", ".")
			test.Env = append(os.Environ(), "HEIRMQ_TEST_SEEDS="+m.seeds)
			output, err := test.CombinedOutput()
			for line := range strings.Lines(string(output)) {
				if err != nil && strings.Contains(line, ": "+m.rule+": ") {
					t.Log(strings.TrimSpace(line))
					return
				}
			}
			t.Errorf("none of the seeds %s breaks %s; if the source still has the rule, try more seeds:\n%s", m.seeds, m.rule, output)
		})
	}
}

// overlay writes the changed source, and returns the file that tells the go command to use it.
func (m mutation) overlay(t *testing.T) string {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	shipped, err := filepath.Abs(filepath.Join("..", m.file))
	check(err)
	source, err := os.ReadFile(shipped)
	check(err)
	if count := strings.Count(string(source), m.old); count != 1 {
		t.Fatalf("%s has %q %d times, and not once", m.file, m.old, count)
	}
	changed, overlay := filepath.Join(t.TempDir(), "changed.go"), filepath.Join(t.TempDir(), "overlay.json")
	check(os.WriteFile(changed, []byte(strings.Replace(string(source), m.old, m.new, 1)), 0o600))
	replacements, err := json.Marshal(map[string]any{"Replace": map[string]string{shipped: changed}})
	check(err)
	check(os.WriteFile(overlay, replacements, 0o600))
	return overlay
}
