//go:build linux

package process

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestProgramIsPinnedFromItsStart(t *testing.T) {
	allowed, err := AllowedCPUs()
	if err != nil {
		t.Fatal(err)
	}
	chosen := allowed[len(allowed)-1:]
	var output strings.Builder
	command := exec.Command("grep", "Cpus_allowed_list", "/proc/self/status")
	command.Stdout = &output
	process, err := Start(command, chosen)
	if err != nil {
		t.Fatal(err)
	}
	<-process.exited
	if want := "Cpus_allowed_list:\t" + chosen.String() + "\n"; output.String() != want {
		t.Errorf("got %q, want %q", output.String(), want)
	}
	if after, err := AllowedCPUs(); err != nil || !slices.Equal(after, allowed) {
		t.Errorf("the caller's CPUs went from %v to %v; error %v", allowed, after, err)
	}
}

func TestCPULists(t *testing.T) {
	var cpus CPUs
	if err := cpus.Set("5, 0,2-3,3"); err != nil || cpus.String() != "0,2,3,5" {
		t.Errorf("got %v, %v", cpus, err)
	}
	for _, text := range []string{"", "a", "-1", "3-2", "1-", "0-99999999"} {
		if cpus.Set(text) == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
