package e2e

import (
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func mosquittoName(version mqtttest.Version) string {
	return map[mqtttest.Version]string{v31: "mqttv31", v311: "mqttv311", v5: "mqttv5"}[version]
}

func TestMosquittoClients(t *testing.T) {
	inEachVersion(t, func(t *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		command := func(program, args string) *exec.Cmd {
			host, port := broker.HostPort()
			return exec.Command(mqtttest.Need(t, program), append([]string{"-h", host, "-p", port, "-V", mosquittoName(version)}, strings.Fields(args)...)...)
		}
		run := func(program, args string) string { return mqtttest.RunCommand(t, command(program, args)).Succeed() }

		run("mosquitto_pub", "-t kept -m value -r -q 1")
		expectSame(t, "the retained message", run("mosquitto_sub", "-t kept -C 1 -F %t:%p:%r"), "kept:value:1\n")

		run("mosquitto_sub", "-c -i away -q 2 -t jobs -E")
		var lines strings.Builder
		for i := range 100 {
			fmt.Fprintln(&lines, i)
		}
		stream := command("mosquitto_pub", "-t jobs -q 2 -l")
		stream.Stdin = strings.NewReader(lines.String())
		mqtttest.RunCommand(t, stream).Succeed()
		expectSame(t, "the backlog", run("mosquitto_sub", "-c -i away -q 2 -t jobs -C 100"), lines.String())

		watcher := broker.Connect(v5, "watcher").Subscribe(1, "will")
		dying := mqtttest.RunCommand(t, command("mosquitto_sub", "-t kept --will-topic will --will-payload killed"))
		dying.Stdout.Await("value")
		dying.Kill()
		watcher.Take("will", "killed")

		if version == v5 {
			run("mosquitto_pub", "-t kept -m value -r -q 1 -D publish user-property k v -D publish content-type text -D publish response-topic back")
			expectSame(t, "the properties", run("mosquitto_sub", "-t kept -C 1 -D subscribe subscription-identifier 9 -F %P,%C,%R,%S"), "k:v,text,back,9\n")
		}
	})
}

func TestMosquittoClientsWithCertificates(t *testing.T) {
	t.Parallel()
	broker := startOnEveryTransport(t)
	_, port, err := net.SplitHostPort(strings.TrimPrefix(broker.listener("mqtts"), "mqtts://"))
	mqtttest.Check(t, err)
	secure := []string{"-h", "127.0.0.1", "-p", port, "--cafile", broker.authority.CertFile, "--cert", broker.own.CertFile, "--key", broker.own.KeyFile, "-t", "t"}
	mqtttest.Run(t, "mosquitto_pub", slices.Concat(secure, []string{"-m", "secret", "-r", "-q", "1"})...).Succeed()
	expectSame(t, "the message", mqtttest.Run(t, "mosquitto_sub", slices.Concat(secure, []string{"-C", "1"})...).Succeed(), "secret\n")
}

func TestAMosquittoBridgeCarriesBothWaysWithoutLooping(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"mqttv31", "mqttv311", "mqttv50"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			broker := mqtttest.Start(t)
			near := broker.Connect(v5, "near").Subscribe(1, "$SYS/broker/connection/edge/state")
			host, port := broker.HostPort()
			url := runRealMosquitto(t, fmt.Sprintf("connection edge\nremote_clientid edge\naddress %s:%s\nbridge_protocol_version %s\ntopic # both 2", host, port, protocol))
			near.Take("$SYS/broker/connection/edge/state", "1")
			awaitStored(t, &broker.Endpoints, "/api/v1/clients/edge", `"#"`)
			far := mqtttest.NewClient(t, mqtttest.Dial(t, url, nil), v5).Connect("far").Subscribe(2, "t/#")
			near.Subscribe(2, "t/#")

			// An echo of one message would come before the next from the other side.
			for round := range 3 {
				for qos := range byte(3) {
					for _, from := range []*mqtttest.Client{near, far} {
						payload := fmt.Sprint(round, qos)
						from.Retain("t/"+from.ID, payload, qos)
						near.Take("t/"+from.ID, payload)
						far.Take("t/"+from.ID, payload)
					}
				}
			}
			// The retain flag has crossed, in both directions.
			near.Subscribe(0, "t/far").Take("t/far", "2 2")
			far.Subscribe(0, "t/near").Take("t/near", "2 2")
			near.ExpectNothing()
			far.ExpectNothing()
		})
	}
}
