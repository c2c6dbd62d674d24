package e2e

import (
	"regexp"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestWebManualsExamplesRunAsTyped(t *testing.T) {
	t.Parallel()
	mqtttest.Need(t, "curl")
	mqtttest.Need(t, "openssl")
	const shownWeb, shownHTTP, shownInbox = "127.0.0.1:8081", "http://127.0.0.1:8080", "http://127.0.0.1:9000"
	in, examples := newInbox(t), mqtttest.ShellExamples(t, "../docs/web.md")
	flags, serves := strings.CutPrefix(examples[0].Script, "heirmq serve ")
	expectSame(t, "whether the first example starts the broker", serves, true)
	server := mqtttest.Serve(t, strings.Fields(strings.NewReplacer(shownWeb, "127.0.0.1:0", shownInbox, in.URL).Replace(flags))...)
	addresses := []string{"http://" + shownWeb, server.Web, shownHTTP, server.HTTP, shownInbox, in.URL}
	defer server.Kill() // which ends the streams, before their shells are waited for

	streams := map[*mqtttest.Process]string{}
	for _, example := range examples[1:] {
		for _, target := range regexp.MustCompile(`http://[^/]+`).FindAllString(example.Script, -1) {
			if target != "http://"+shownWeb && target != shownHTTP && target != shownInbox {
				t.Fatalf("an example calls %s, which this test does not serve", target)
			}
		}
		process := example.Run(t, addresses...)
		if strings.HasPrefix(example.Script, "curl -N ") {
			process.Stdout.Await("retry:")
			streams[process] = example.Output
		} else if output := process.Succeed(); example.Output != "" {
			expectSame(t, example.Script, output, example.Output)
		} else if strings.Contains(output, "about:blank") {
			t.Fatalf("%s was refused: %s", example.Script, output)
		}
	}
	anyID := regexp.MustCompile(`id: \d+`)
	for stream, shown := range streams {
		mqtttest.Eventually(t, shown, func() bool {
			return strings.Contains(anyID.ReplaceAllString(stream.Stdout.String(), "id"), anyID.ReplaceAllString(shown, "id"))
		})
	}
	expectSame(t, "the streams", len(streams), 2)
	in.take("order 17").expectSigned(t, "a long random secret")

	printer := server.Connect(v5, "printer", mqtttest.Login("ann", "")).Subscribe(1, "jobs/#")
	server.Connect(v5, "publisher").Publish("jobs/1", "unprinted", 1)
	printer.Close()
	expectSame(t, "Heir-For", in.take("unprinted").Get("Heir-For"), "printer")
}
