package hang_test

import (
	"os/exec"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/testkit/hang"
)

func TestASyncWaitsUntilTheDiskResumes(t *testing.T) {
	if err := hang.Supported(); err != nil {
		t.Skip(err)
	}
	disk, command := hang.NewDisk(t), exec.CommandContext(t.Context(), "sync", t.TempDir())
	disk.Hang()
	if err := disk.Start(command); err != nil {
		t.Fatal(err)
	}
	ended := make(chan error, 1)
	go func() { ended <- command.Wait() }()
	select {
	case err := <-ended:
		t.Fatalf("the sync ended on a hung disk, with %v", err)
	case <-time.After(200 * time.Millisecond):
	}
	disk.Resume()
	if err := <-ended; err != nil {
		t.Fatal(err)
	}
}
