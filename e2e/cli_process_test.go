package e2e

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/heirmq/heirmq/internal/cli/demo"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestDemoLosesNothingAndLeavesNothing(t *testing.T) {
	t.Parallel()
	command, folder := mqtttest.Command(t, "demo", "--messages=100", "--json"), t.TempDir()
	command.Dir, command.Env = folder, []string{"TMPDIR=" + folder}
	var result demo.Result
	mqtttest.Check(t, json.Unmarshal([]byte(mqtttest.RunCommand(t, command).Succeed()), &result))
	if result.Sent != 100 || result.ByWorker < 20 || result.BySpare < 20 || result.ByWorker+result.BySpare-result.Repeated != 100 {
		t.Errorf("got %+v", result)
	}
	if left, _ := os.ReadDir(folder); len(left) > 0 {
		t.Errorf("it left %v", left)
	}
}

func TestAnInterruptedDemoLeavesNothing(t *testing.T) {
	t.Parallel()
	command, folder := mqtttest.Command(t, "demo", "--messages=100000"), t.TempDir()
	command.Env = []string{"TMPDIR=" + folder}
	process := mqtttest.RunCommand(t, command)
	process.Stdout.Await("A publisher sends")
	process.Signal(os.Interrupt)
	status := process.Wait()
	if left, _ := os.ReadDir(folder); status != 1 || len(left) > 0 {
		t.Errorf("status %d, and it left %v", status, left)
	}
}

func TestTraceCommandFollowsAClientUntilEitherSideStops(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory)
	forPeople := mqtttest.RunCommand(t, mqtttest.Command(t, "trace", "a/b", "--server", broker.HTTP))
	forScripts := mqtttest.RunCommand(t, mqtttest.Command(t, "trace", "a/b", "--server", broker.HTTP, "--json"))
	forPeople.Stderr.Await("Tracing a/b")
	forScripts.Stdout.Await(`"kind":"started"`)

	broker.Connect(mqtttest.V5, "a/b").Publish("x\u202ey", "hello", 1)
	forPeople.Stdout.Await("received", `PUBLISH topic="x\u202ey" qos=1`)
	forScripts.Stdout.Await(`"packet":"PUBLISH"`, `"topic":"x\u202ey"`)

	forPeople.Signal(os.Interrupt)
	forPeople.Succeed()
	broker.Stop()
	if status := forScripts.Wait(); status != 1 {
		t.Errorf("a trace that the broker ended has status %d", status)
	}
	forScripts.Stderr.Await("ended the trace")
}
