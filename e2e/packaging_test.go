package e2e

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

func readText(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	mqtttest.Check(t, err)
	return string(text)
}

func captures(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func TestComposeFileStartsACluster(t *testing.T) {
	t.Parallel()
	var file struct {
		Services map[string]struct {
			Command, Ports, Volumes []string
			Environment             map[string]string
		}
	}
	mqtttest.Check(t, yaml.Unmarshal([]byte(readText(t, "../packaging/compose.yaml")), &file))
	redis := redistest.Start(t, file.Services["redis"].Command[1:]...)
	delete(file.Services, "redis")
	token := mqtttest.WriteFile(t, "admin-token", strings.Repeat("token", 8))
	command := func(service string, args ...string) *mqtttest.Process {
		c := mqtttest.Command(t, args...)
		for name, value := range file.Services[service].Environment {
			c.Env = append(c.Env, name+"="+strings.Replace(value, "/run/secrets/admin-token", token, 1))
		}
		c.Env = append(c.Env, "HEIRMQ_DATA="+t.TempDir())
		return mqtttest.RunCommand(t, c)
	}

	// Each node is checked as it is written, and then run on loopback.
	local := strings.NewReplacer("redis://redis:6379", redis.URL(), ":1883", "127.0.0.1:0", ":8080", "127.0.0.1:0")
	nodes := map[string]*mqtttest.Process{}
	for name, service := range file.Services {
		if slices.ContainsFunc(service.Ports, func(port string) bool { return !strings.HasPrefix(port, "127.0.0.1:") }) {
			t.Errorf("%s takes anonymous clients on %v", name, service.Ports)
		}
		// Compose takes a name of one letter for a Windows drive.
		expectSame(t, name+"'s volumes", service.Volumes, []string{"data-" + name + ":/data"})
		command(name, append([]string{"config", "check"}, service.Command[1:]...)...).Succeed()
		nodes[name] = command(name, strings.Fields(local.Replace(strings.Join(service.Command, " ")))...)
	}
	url := func(name, message string) string {
		return captures(` url="?([^" ]+)`, nodes[name].Stderr.Await(message))[0]
	}
	mqtttest.Eventually(t, "three nodes with two backups each", func() bool {
		status := command("a", "cluster", "status", "--server", url("a", "serving HTTP"))
		return status.Wait() == 0 && len(status.Stdout.Lines(" up ")) == 3 && !strings.Contains(status.Stdout.String(), " of 2)")
	})
	connect := func(name string) *mqtttest.Client {
		return mqtttest.NewClient(t, mqtttest.Dial(t, url(name, "msg=listening"), nil), v5).Connect("on-" + name)
	}
	reader := connect("b").Subscribe(1, "news")
	connect("c").Publish("news", "hello", 1)
	reader.Take("news", "hello")
}

func TestImageIsClosedUntilALoginIsChosen(t *testing.T) {
	t.Parallel()
	var args []string
	mqtttest.Check(t, json.Unmarshal([]byte(captures(`(?m)^CMD (.*)`, readText(t, "../Dockerfile"))[0]), &args))
	args = append([]string{"config", "check"}, args[1:]...)
	closed := mqtttest.RunCommand(t, mqtttest.Command(t, args...))
	if closed.Wait() == 0 || !strings.Contains(closed.Stderr.String(), "has no login") {
		t.Errorf("with no login: %s", closed.Stderr)
	}
	open := mqtttest.Command(t, args...)
	open.Env = append(open.Env, "HEIRMQ_ALLOW_ANONYMOUS=true")
	mqtttest.RunCommand(t, open).Succeed()
}

func TestDashboardAndAlertsUseRealMetrics(t *testing.T) {
	t.Parallel()
	own := mqtttest.NewAuthority(t).Issue("broker")
	hub := hangingUp(t)
	node := mqtttest.ServeCluster(t, redistest.Start(t).URL(), 1, "--tls-cert", own.CertFile, "--tls-key", own.KeyFile, "--connector-allow-urls", hub).Nodes[0]
	newAPIUser(t, &node.Endpoints).expect(http.StatusOK, "PUT bridges/a", bridgeBody(hub))
	status, metrics := node.Request("GET", "/metrics", "")
	expectSame(t, "the status", status, http.StatusOK)

	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	var alerts struct {
		Groups []struct {
			Rules []struct{ Alert, Expr string }
		}
	}
	mqtttest.Check(t, json.Unmarshal([]byte(readText(t, "../packaging/grafana.json")), &dashboard))
	mqtttest.Check(t, yaml.Unmarshal([]byte(readText(t, "../packaging/alerts.yaml")), &alerts))
	var queries []string
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	manual := readText(t, "../docs/operations.md")
	for _, rule := range alerts.Groups[0].Rules {
		if !strings.Contains(manual, "`"+rule.Alert+"`") {
			t.Errorf("the manual lacks %s", rule.Alert)
		}
		if !strings.HasPrefix(rule.Expr, "up{") { // Prometheus's own
			queries = append(queries, rule.Expr)
		}
	}

	for _, query := range queries {
		// Only the names of metrics have an underscore, outside of labels and ranges.
		names := captures(`([a-z]+_[a-z_]+)`, regexp.MustCompile(`\{.*?\}|\[.*?\]`).ReplaceAllString(query, ""))
		if len(names) == 0 {
			t.Errorf("%s names no metric", query)
		}
		for _, name := range names {
			// The test of a low disk looks for the largest queues, which have no series otherwise.
			if name != "histogram_quantile" && name != "heirmq_largest_queue_bytes" &&
				!strings.Contains(metrics, "# TYPE "+strings.TrimSuffix(name, "_bucket")+" ") {
				t.Errorf("%s: the broker has no %s", query, name)
			}
		}
		for _, reasons := range captures(`reason=~?"(.*?)"`, query) {
			for reason := range strings.SplitSeq(reasons, "|") {
				if series := names[0] + `{reason="` + reason + `"}`; !strings.Contains(metrics, series) {
					t.Errorf("%s: the broker has no %s", query, series)
				}
			}
		}
	}
}

func TestDebianPackage(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("scripts/deb is for Linux")
	}
	mqtttest.Need(t, "dpkg-deb")
	// Any file will do for the binary, and a small one packs quickly.
	folder, binary := t.TempDir(), mqtttest.WriteFile(t, "heirmq", "binary")
	mqtttest.Run(t, "env", "MAINTAINER=Ann <ann@example.com>", "../scripts/deb", binary, "arm64", "v1.2.3-rc.1", folder, mqtttest.WriteFile(t, "notices", "notices")).Succeed()
	deb, root := filepath.Join(folder, "heirmq-arm64.deb"), filepath.Join(folder, "root")
	expectSame(t, "the version", mqtttest.Run(t, "dpkg-deb", "--field", deb, "Version").Succeed(), "1.2.3~rc.1\n")
	mqtttest.Run(t, "dpkg-deb", "--raw-extract", deb, root).Succeed()
	if _, err := os.Stat(root + "/var"); err == nil {
		t.Error("the package owns a part of /var, which dpkg would remove with it")
	}

	unit, conffile := readText(t, root+"/lib/systemd/system/heirmq.service"), strings.TrimSpace(readText(t, root+"/DEBIAN/conffiles"))
	expectSame(t, "the binary", readText(t, root+"/usr/bin/heirmq"), "binary")
	expectSame(t, "the notices", readText(t, root+"/usr/share/doc/heirmq/copyright"), "notices")
	expectSame(t, "the unit's commands", captures(`(?m)^Exec\w+=/usr/bin/heirmq (.*)`, unit),
		[]string{"serve --config " + conffile, "config check --config " + conffile})
	mqtttest.Serve(t, "--config", root+conffile).Connect(v5, "local")

	// The settings that the file suggests are real too.
	help := mqtttest.RunCommand(t, mqtttest.Command(t, "serve", "--help")).Succeed()
	for _, name := range captures(`(?m)^#([a-z-]+) =`, readText(t, root+conffile)) {
		if !strings.Contains(help, "--"+name+" ") {
			t.Errorf("%s is not a setting", name)
		}
	}
}
