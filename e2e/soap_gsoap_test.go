package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// gsoapTool prepares a run of one of gSOAP's programs, or of the compiler.
func gsoapTool(t *testing.T, folder, program string, args ...string) *exec.Cmd {
	command := exec.Command(mqtttest.Need(t, program), args...)
	command.Dir = folder
	return command
}

// gsoapShare is the folder of gSOAP's plugins and definitions.
func gsoapShare(t *testing.T) string {
	program, err := filepath.EvalSymlinks(mqtttest.Need(t, "soapcpp2"))
	mqtttest.Check(t, err)
	return filepath.Join(filepath.Dir(program), "..", "share", "gsoap")
}

// buildGSOAPPeer builds testdata/gsoap. What gSOAP generates is under the GPL, and stays out of the repository.
func buildGSOAPPeer(t *testing.T) string {
	folder, share := t.TempDir(), gsoapShare(t)
	source, err := filepath.Abs("testdata/gsoap")
	mqtttest.Check(t, err)
	for _, command := range []*exec.Cmd{
		gsoapTool(t, folder, "soapcpp2", "-c", "-a", "-L", "-x", "-w", "-I"+share+"/import:"+share, source+"/peer.h"),
		// The definitions are those with which Debian has built the library.
		gsoapTool(t, folder, "cc", "-DWITH_IPV6", "-DWITH_DOM", "-I.", "-I"+share, "-I"+share+"/plugin", "-o", "peer",
			source+"/peer.c", "soapC.c", "soapClient.c", "soapServer.c",
			share+"/plugin/wsaapi.c", share+"/plugin/wsrmapi.c", share+"/custom/duration.c", "-lgsoap", "-lpthread"),
	} {
		if output, err := command.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", command, err, output)
		}
	}
	return filepath.Join(folder, "peer")
}

func mosquittoAt(t *testing.T, broker *mqtttest.Broker, program, args string) *exec.Cmd {
	host, port := broker.HostPort()
	return exec.Command(mqtttest.Need(t, program), append([]string{"-h", host, "-p", port, "-q", "1"}, strings.Fields(args)...)...)
}

func TestGSOAP(t *testing.T) {
	t.Parallel()
	peer := buildGSOAPPeer(t)
	for _, version := range []string{"1.1", "1.2"} {
		t.Run("sends in "+version, func(t *testing.T) { gsoapSends(t, peer, version) })
		t.Run("consumes in "+version, func(t *testing.T) { gsoapConsumes(t, peer, version, false) })
	}
	t.Run("acknowledges at an address", func(t *testing.T) { gsoapConsumes(t, peer, "1.2", true) })
}

func gsoapSends(t *testing.T, peer, version string) {
	const count = 20
	broker, _ := startWeb(t)
	mqtttest.RunCommand(t, mosquittoAt(t, broker, "mosquitto_sub", "-c -i reader -t boiler/# -E")).Succeed()
	said := mqtttest.Run(t, peer, "send", version, broker.WebURL()+"/soap", fmt.Sprint(count)).Succeed()
	// It reads no response to a one-way message, so it sends each of them twice.
	expectSame(t, "what gSOAP says", said, "unacknowledged before the close: 20\nunacknowledged after the close: 0\n")

	var want strings.Builder
	for serial := 1; serial <= count; serial++ {
		fmt.Fprintf(&want, `boiler/heat <plant:reading xmlns:plant="urn:example:plant" xmlns:heir="urn:heirmq:soap">`+
			"<plant:serial>%d</plant:serial><plant:unit>heir:celsius</plant:unit></plant:reading>\n", serial)
	}
	mqtttest.RunCommand(t, mosquittoAt(t, broker, "mosquitto_pub", "-t boiler/end -m end")).Succeed()
	want.WriteString("boiler/end end\n")
	got := mqtttest.RunCommand(t, mosquittoAt(t, broker, "mosquitto_sub", fmt.Sprint("-c -i reader -t boiler/# -v -C ", count+1))).Succeed()
	expectSame(t, "what mosquitto_sub prints", got, want.String())
}

func gsoapConsumes(t *testing.T, peer, version string, addressed bool) {
	broker, _ := startWeb(t)
	command := exec.Command(peer, "consume", version, broker.WebURL()+"/soap", "plant:boiler//.")
	goAhead, err := command.StdinPipe()
	mqtttest.Check(t, err)
	gsoap := mqtttest.RunCommand(t, command)
	broker.Reload(calling(strings.TrimPrefix(gsoap.Stdout.Await("listening at "), "listening at ")), func(cfg *heirmq.Config) {
		if addressed {
			cfg.Web.PublicURL = broker.WebURL()
		}
	})
	mqtttest.Check(t, goAhead.Close())
	_, name, _ := strings.Cut(gsoap.Stdout.Await("subscribed as "), "subscription=")

	var want []string
	for round := range 3 {
		var lines strings.Builder
		for i := range 10 {
			fmt.Fprintf(&lines, "<%d & %d°>\n", round, i)
			want = append(want, fmt.Sprintf("message tns:boiler/heat <%d & %d°>", round, i))
		}
		lines.WriteString("\xff\x01\n")
		want = append(want, "message tns:boiler/heat ff01")
		publish := mosquittoAt(t, broker, "mosquitto_pub", "-t boiler/heat -l")
		publish.Stdin = strings.NewReader(lines.String())
		mqtttest.RunCommand(t, publish).Succeed()
		gsoap.Stdout.AwaitCount(len(want), "message ")
		awaitSettled(t, &broker.Endpoints, soapContent{ClientID: "$web/soap/" + name})
	}
	expectSame(t, "what gSOAP prints", gsoap.Stdout.Lines("message "), want)
	expectSame(t, "its complaints", gsoap.Stderr.String(), "")
	if addressed {
		expectSame(t, "the sequences that were closed", len(gsoap.Stdout.Lines("served ", "/CloseSequence")), 1)
	}
}

func TestGSOAPReadsTheWSDL(t *testing.T) {
	broker, web := startWeb(t, mqtttest.InMemory)
	wsdl := web.Expect(http.StatusOK, http.MethodGet, "/soap?wsdl", "").Body
	if strings.Contains(wsdl, "schemaLocation") || strings.Count(wsdl, " location=") != strings.Count(wsdl, ` location="`+broker.WebURL()+`/soap"`) {
		t.Fatalf("the WSDL names another place than the broker:\n%s", wsdl)
	}
	folder, share := t.TempDir(), gsoapShare(t)
	mqtttest.RunCommand(t, gsoapTool(t, folder, "wsdl2h", "-c", "-o", "heirmq.h", mqtttest.WriteFile(t, "heirmq.wsdl", wsdl))).Succeed()
	mqtttest.RunCommand(t, gsoapTool(t, folder, "soapcpp2", "-c", "-C", "-L", "-x", "-I"+share+"/import:"+share, "heirmq.h")).Succeed()
	stubs, err := os.ReadFile(filepath.Join(folder, "soapClient.c"))
	mqtttest.Check(t, err)
	for _, operation := range []string{"soap_send___ns1__Notify(", "__Subscribe(", "__Renew(", "__Unsubscribe(", broker.WebURL() + "/soap"} {
		if !strings.Contains(string(stubs), operation) {
			t.Errorf("the generated client lacks %s", operation)
		}
	}
}
