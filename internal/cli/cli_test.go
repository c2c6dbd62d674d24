package cli

import (
	"encoding/json"
	"net"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
)

func run(args ...string) (status int, stdout, stderr string) {
	var output, log strings.Builder
	status = Run(args, nil, &output, &log)
	return status, output.String(), log.String()
}

func TestAnErrorIsOneLineAndFails(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = taken.Close() }()

	// Should a refusal break, the broker stops at the port that is taken.
	serve := func(args ...string) []string {
		return append([]string{"serve", "--http=off", "--durability=memory", "--listen=mqtt://" + taken.Addr().String()}, args...)
	}
	for want, args := range map[string][]string{
		`unknown command "srve"; did you mean "serve"?`:     {"srve"},
		`unknown command "dance"; see heirmq --help`:        {"dance"},
		`unknown flag: --listen; see heirmq version --help`: {"version", "--listen"},
		`did you mean --max-packet-size?`:                   serve("--max_packet_size=1MiB"),
		`unexpected argument "false"`:                       serve("--allow-anonymous", "false"),
		`--durability: "disk" is not one of`:                serve("--durability=disk"),
		`flag needs an argument: --config`:                  serve("--config"),
		`absent\n\x1b[2J.toml`:                              serve("--config=absent\n\x1b[2J.toml"),
		taken.Addr().String():                               serve(),
	} {
		status, stdout, stderr := run(args...)
		if status != 1 || stdout != "" || !strings.HasPrefix(stderr, "heirmq: ") || strings.Count(stderr, "\n") != 1 || !strings.Contains(stderr, want) {
			t.Errorf("%q: status %d, stdout %q, stderr %q; want one line with %q", args, status, stdout, stderr, want)
		}
	}
}

func TestHelp(t *testing.T) {
	for want, args := range map[string][]string{
		"Run the broker":                  nil,
		"--config FILE":                   {"serve", "--help"},
		"--max-packet-size SIZE":          {"serve", "--help"},
		"(default mqtt://127.0.0.1:1883)": {"help", "serve"},
	} {
		if status, stdout, stderr := run(args...); status != 0 || stderr != "" || !strings.Contains(stdout, want) {
			t.Errorf("%q: status %d, stdout %q, stderr %q; want %q", args, status, stdout, stderr, want)
		}
	}
}

func TestVersionAsTextAndJSON(t *testing.T) {
	_, encoded, _ := run("version", "--json")
	var decoded build
	if err := json.Unmarshal([]byte(encoded), &decoded); err != nil || decoded.Version == "" || decoded.Go != runtime.Version() {
		t.Fatalf("got %q, %v", encoded, err)
	}
	if status, text, _ := run("version"); status != 0 || text != decoded.String()+"\n" {
		t.Errorf("status %d, output %q; want %q", status, text, decoded)
	}
}

func TestVersionComesFromTheLinkerOrTheModule(t *testing.T) {
	info := &debug.BuildInfo{
		Main:     debug.Module{Version: "v1.2.3"},
		Settings: []debug.BuildSetting{{Key: "vcs.revision", Value: "0123456789abcdef"}, {Key: "vcs.modified", Value: "true"}},
	}
	for want, got := range map[string]build{
		"heirmq v1.2.3 revision 0123456789ab (modified) go": describeBuild(info, ""),
		"heirmq v2.0.0 revision 0123456789ab (modified) go": describeBuild(info, "v2.0.0"),
		"heirmq (devel) go": describeBuild(&debug.BuildInfo{}, ""),
	} {
		if !strings.HasPrefix(got.String(), want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
