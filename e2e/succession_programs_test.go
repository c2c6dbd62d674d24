//go:build unix

package e2e

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"
	paho3 "github.com/eclipse/paho.mqtt.golang"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// TestSpareInheritsFromAKilledMosquittoSub is the README's first example.
func TestSpareInheritsFromAKilledMosquittoSub(t *testing.T) {
	onEachStage(t, func(t *testing.T, s *stage) {
		host, port := s.HostPort()
		protocol := map[mqtttest.Version]string{mqtttest.V311: "mqttv311", mqtttest.V5: "mqttv5"}[s.version]
		mosquitto := func(program string, args ...string) *exec.Cmd {
			return exec.Command(mqtttest.Need(t, program), append([]string{"-h", host, "-p", port, "-V", protocol}, args...)...)
		}
		s.sender().Retain("jobs/ready", "0", 0) // shows when the worker has subscribed
		spare := mqtttest.RunCommand(t, mosquitto("mosquitto_sub", "-i", "spare", "-q", "1", "-t", "$heir/standby", "-t", "jobs/#"))
		worker := mqtttest.RunCommand(t, mosquitto("mosquitto_sub", "-i", "worker", "-q", "1", "-t", "$heir/successor/spare", "-t", "jobs/#"))
		worker.Stdout.AwaitCount(1)

		publisher := mosquitto("mosquitto_pub", "-q", "1", "-t", jobTopic, "-l")
		input, err := publisher.StdinPipe()
		mqtttest.Check(t, err)
		mqtttest.RunCommand(t, publisher)
		const last = 1500
		stream := func(first, last int) {
			for job := first; job <= last; job++ {
				_, err := fmt.Fprintln(input, job)
				mqtttest.Check(t, err)
			}
		}
		stream(1, 500)
		worker.Stdout.AwaitCount(100)
		stream(501, 1000)
		worker.Kill()
		stream(1001, last)
		spare.Stdout.Await(strconv.Itoa(last))

		// mosquitto_sub acknowledges a message and then prints it, so one may die with it.
		done, inherited := len(worker.Stdout.Lines())-1, spare.Stdout.Lines()
		first := last + 1 - len(inherited)
		if first < 1 || first > done+2 {
			t.Fatalf("the worker got up to %d, and the spare the last %d", done, len(inherited))
		}
		checkCounting(t, worker.Stdout.Lines(), 0)
		checkCounting(t, inherited, first)
	})
}

func checkCounting(t *testing.T, lines []string, first int) {
	t.Helper()
	for i, line := range lines {
		if line != strconv.Itoa(first+i) {
			t.Fatalf("got %q; want %d", line, first+i)
		}
	}
}

// pahoWorkerVariable makes TestPahoSpareInherits act as the worker's process. It
// holds the version, the URL, the keep-alive and the declaration.
const pahoWorkerVariable = "HEIRMQ_TEST_PAHO_WORKER"

const pahoWorkersOwn = "jobs/other"

func TestPahoSpareInherits(t *testing.T) {
	if settings := os.Getenv(pahoWorkerVariable); settings != "" {
		runPahoWorker(t, settings)
		return
	}
	t.Parallel()
	for name, death := range map[string]struct {
		signal         syscall.Signal
		keepAlive      int
		options, cause string
	}{
		"killed":                       {syscall.SIGKILL, 0, "", "connection lost"},
		"frozen, caught by keep-alive": {syscall.SIGSTOP, 2, "", "keep-alive"},
		"frozen, caught by stall":      {syscall.SIGSTOP, 0, "?stall=2s", "stall limit"},
	} {
		t.Run(name, func(t *testing.T) {
			onEachStage(t, func(t *testing.T, s *stage) {
				inherited := mqtttest.NewLog(t, "what the spare handled")
				connectPahoHandler(t, s.version, s.URL(), "spare", 0, inherited, "$heir/standby", jobTopic)
				s.sender()

				command := exec.Command(os.Args[0], "-test.run=^TestPahoSpareInherits$")
				command.Env = append(os.Environ(), "TMPDIR="+t.TempDir(),
					fmt.Sprintf("%s=%d %s %d $heir/successor/spare%s", pahoWorkerVariable, s.version, s.URL(), death.keepAlive, death.options))
				_, err := command.StdinPipe()
				mqtttest.Check(t, err)
				worker := mqtttest.RunCommand(t, command)
				worker.Stderr.Await("subscribed")

				s.postJobs(1, 20, 1)
				worker.Stdout.AwaitCount(10)
				worker.Signal(death.signal)
				s.postJobs(21, 40, 1)
				s.Log.Await("client=worker", death.cause)
				s.post(pahoWorkersOwn, "the spare has no handler for it", 1)
				s.postJobs(41, 50, 2)
				inherited.Await("50")

				// A handler runs before its acknowledgement, so nothing may fall between the two.
				done, lines := worker.Stdout.Lines(), inherited.Lines()
				first := 51 - len(lines)
				if first < 1 || first > len(done)+1 {
					t.Fatalf("the worker handled %d, and the spare the last %d", len(done), len(lines))
				}
				checkCounting(t, done, 1)
				checkCounting(t, lines, first)
			})
		})
	}
}

func runPahoWorker(t *testing.T, settings string) {
	var version mqtttest.Version
	var url, declaration string
	var keepAlive uint16
	_, err := fmt.Sscan(settings, &version, &url, &keepAlive, &declaration)
	mqtttest.Check(t, err)
	connectPahoHandler(t, version, url, "worker", keepAlive, os.Stdout, declaration, jobTopic, pahoWorkersOwn)
	fmt.Fprintln(os.Stderr, "subscribed")
	_, _ = io.Copy(io.Discard, os.Stdin) // until it is killed, or its parent is
}

// connectPahoHandler gives each filter a handler, which writes the payload as a
// line, and sets no default one.
func connectPahoHandler(t *testing.T, version mqtttest.Version, url, id string, keepAlive uint16, handled io.Writer, filters ...string) {
	t.Helper()
	handle := func(payload []byte) { _, _ = fmt.Fprintf(handled, "%s\n", payload) }
	if version == mqtttest.V5 {
		router := paho.NewStandardRouter()
		client := paho.NewClient(paho.ClientConfig{
			Conn: mqtttest.Dial(t, url, nil),
			OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(received paho.PublishReceived) (bool, error) {
				router.Route(received.Packet.Packet())
				return true, nil
			}},
		})
		_, err := client.Connect(t.Context(), &paho.Connect{ClientID: id, CleanStart: true, KeepAlive: keepAlive})
		mqtttest.Check(t, err)
		t.Cleanup(func() { _ = client.Disconnect(new(paho.Disconnect)) })
		for _, filter := range filters {
			router.RegisterHandler(filter, func(p *paho.Publish) { handle(p.Payload) })
			_, err = client.Subscribe(t.Context(), &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: filter, QoS: 2}}})
			mqtttest.Check(t, err)
		}
		return
	}
	client := paho3.NewClient(paho3.NewClientOptions().AddBroker(url).SetClientID(id).SetProtocolVersion(uint(version)).
		SetKeepAlive(time.Duration(keepAlive) * time.Second).SetAutoReconnect(false))
	finish := func(token paho3.Token) {
		mqtttest.Await(t, "Paho", token.Done())
		mqtttest.Check(t, token.Error())
	}
	finish(client.Connect())
	t.Cleanup(func() { client.Disconnect(0) })
	for _, filter := range filters {
		finish(client.Subscribe(filter, 2, func(_ paho3.Client, m paho3.Message) { handle(m.Payload()) }))
	}
}
