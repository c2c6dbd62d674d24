package auth

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

const patience = 20 * time.Second

func must[V any](value V, err error) V {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeFile(t testing.TB, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// savedForms gives a file's text as different editors would save it.
func savedForms(text string) map[string]string {
	windows := strings.ReplaceAll(text, "\n", "\r\n")
	return map[string]string{
		"clean":           text,
		"CRLF":            windows,
		"BOM":             "\uFEFF" + windows,
		"UTF-16":          must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)),
		"trailing spaces": strings.ReplaceAll(text, "\n", " \t\u00a0\n"),
		"indented":        "  " + strings.ReplaceAll(text, "\n", "\n\t"),
		"no last newline": strings.TrimSuffix(text, "\n"),
	}
}

func load(t testing.TB, settings Settings) *Policy {
	t.Helper()
	policy, _ := loadLogged(t, settings)
	return policy
}

// loadLogged also returns a function that closes the policy and gives its log.
func loadLogged(t testing.TB, settings Settings) (*Policy, func() string) {
	t.Helper()
	var log bytes.Buffer
	settings.TrustUserNames = true
	policy, err := Load(settings, slog.New(slog.NewTextHandler(&log, nil)))
	check(t, err)
	t.Cleanup(policy.Close)
	policy.Settle(t.Context())
	return policy, func() string {
		policy.Close()
		return log.String()
	}
}

// expectLoadError returns the message, which has to hold each of want.
func expectLoadError(t *testing.T, settings Settings, want ...string) string {
	t.Helper()
	policy, err := Load(settings, slog.New(slog.DiscardHandler))
	if err == nil {
		policy.Close()
		t.Fatalf("loaded, want an error with %q", want)
	}
	for _, part := range want {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("error %q lacks %q", err, part)
		}
	}
	return err.Error()
}

func receive[V any](t testing.TB, from <-chan V) (value V) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatal("timed out")
	}
	return value
}

type outcome struct {
	Identity
	packet.Error
}

func startLogin(policy *Policy, c Credentials) <-chan outcome {
	result := make(chan outcome, 1)
	policy.Login(c, func(identity Identity, refusal *packet.Error) {
		if refusal == nil {
			refusal = &packet.Error{}
		}
		result <- outcome{identity, *refusal}
		close(result) // so that a second call panics
	})
	return result
}

func expectUser(t *testing.T, policy *Policy, c Credentials, user string) Identity {
	t.Helper()
	got := receive(t, startLogin(policy, c))
	if got.Reason != packet.Success || got.User != user {
		t.Errorf("login of %q: got user %q, %v (%s); want user %q", c.Username, got.User, got.Reason, got.Cause, user)
	}
	return got.Identity
}

func expectRefusal(t *testing.T, policy *Policy, c Credentials, reason packet.Reason) (cause string) {
	t.Helper()
	got := receive(t, startLogin(policy, c))
	if got.Reason != reason || got.User != "" {
		t.Errorf("login of %q: got user %q, %v (%s); want %v", c.Username, got.User, got.Reason, got.Cause, reason)
	}
	if len(c.Password) > 0 && strings.Contains(got.Cause, string(c.Password)) {
		t.Errorf("the cause %q holds the password", got.Cause)
	}
	return got.Cause
}

func password(user, password string) Credentials {
	return Credentials{ClientID: "client", Username: user, HasUsername: true, Password: []byte(password), HasPassword: true}
}

// passwordsOf makes a password file in which each user's password is their name and "-secret".
func passwordsOf(t testing.TB, users ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "passwords")
	for _, user := range users {
		check(t, SetPassword(path, user, []byte(user+"-secret")))
	}
	return path
}

// occupy keeps every worker of a pool busy until release is called.
func occupy(t *testing.T, p *pool) (release func()) {
	t.Helper()
	gate, started := make(chan struct{}), make(chan struct{})
	release = sync.OnceFunc(func() { close(gate) })
	t.Cleanup(release)
	for range p.maxWorkers {
		p.submit(&job{run: func() {
			started <- struct{}{}
			select {
			case <-gate:
			case <-p.tasks.ctx.Done():
			}
		}})
		receive(t, started)
	}
	return release
}
