package e2e

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

const (
	filesReloaded = "files have changed, and are reloaded"
	filesRefused  = "files have changed but cannot be loaded"
)

// moveLink points a symbolic link elsewhere in one step.
func moveLink(t *testing.T, link, target string) {
	t.Helper()
	mqtttest.Check(t, os.Symlink(target, link+".new"))
	mqtttest.Check(t, os.Rename(link+".new", link))
}

func TestReplacedFilesArePickedUpButNotTheSettings(t *testing.T) {
	t.Parallel()
	// A Kubernetes volume has a link for each file, through one link to the present folder.
	volume, passwords := t.TempDir(), filepath.Join(t.TempDir(), "passwords")
	moveLink(t, filepath.Join(volume, "..data"), filepath.Dir(mqtttest.WriteFile(t, "acl", "pattern old\n")))
	moveLink(t, filepath.Join(volume, "acl"), "..data/acl")
	mqtttest.Check(t, auth.SetPassword(passwords, "ann", []byte("ann-password")))
	settings := mqtttest.WriteFile(t, "heirmq.toml", "")
	broker := mqtttest.Serve(t, "--config", settings, "--durability=memory", "--acl-file", filepath.Join(volume, "acl"), "--password-file", passwords)
	ann := broker.Connect(v5, "ann", ownLogin("ann")).Subscribe(1, "#")

	mqtttest.Check(t, os.WriteFile(settings, []byte("connections-per-user = 1\n"), 0o600))
	moveLink(t, filepath.Join(volume, "..data"), filepath.Dir(mqtttest.WriteFile(t, "acl", "pattern new\n")))
	mqtttest.Check(t, auth.SetPassword(passwords, "bob", []byte("bob-password")))
	broker.Stderr.Await(filesReloaded, passwords)
	broker.Connect(v5, "bob", ownLogin("bob")).Publish("new", "hello", 1)
	ann.Take("new", "hello")
	broker.Connect(v5, "ann-2", ownLogin("ann"))

	expectSame(t, "the answer", strings.Contains(callAPI(t, &broker.Endpoints, http.MethodPost, "reload", ""), `"reloaded"`), true)
	expectConnack(t, broker.Dial(v5), loginOverQuota, "ann-3", ownLogin("ann"))
}

func TestACertificateIsPickedUpOnceItsKeyHasCome(t *testing.T) {
	t.Parallel()
	authority, live := mqtttest.NewAuthority(t), t.TempDir()
	cert, key := filepath.Join(live, "fullchain.pem"), filepath.Join(live, "privkey.pem")
	old, renewed := authority.Issue("old"), authority.Issue("renewed")
	moveLink(t, cert, old.CertFile)
	moveLink(t, key, old.KeyFile)
	broker := mqtttest.Start(t, mqtttest.InMemory, listeningOn("mqtts://127.0.0.1:0"), func(cfg *heirmq.Config) { cfg.TLSCert, cfg.TLSKey = cert, key })
	expectServed := func(name string, failing int) {
		t.Helper()
		conn := mqtttest.Dial(t, broker.Listeners[0], authority.ClientTLS())
		mqtttest.NewClient(t, conn, v5).Connect("device").Close()
		expectSame(t, "the certificate", conn.(*tls.Conn).ConnectionState().PeerCertificates[0].Subject.CommonName, name)
		expectSame(t, "the metric", metricOf(t, &broker.Endpoints, "heirmq_file_reload_failing"), failing)
	}

	moveLink(t, cert, renewed.CertFile)
	broker.Log.Await(filesRefused)
	expectServed("old", 1)
	moveLink(t, key, renewed.KeyFile)
	broker.Log.Await(filesReloaded)
	expectServed("renewed", 0)
	expectSame(t, "the failures in the log", len(broker.Log.Lines(filesRefused)), 1)
}

func TestAnEmptiedFileTakesNoAccessAwayUnasked(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory, withPasswordFile(t, "ann"))
	// This one's file is whole, and changes first.
	unwatched := mqtttest.Start(t, mqtttest.InMemory, withPasswordFile(t, "ann"), func(cfg *heirmq.Config) { cfg.WatchFiles = false })
	moveLink(t, unwatched.Config.PasswordFile, mqtttest.WriteFile(t, "passwords", "bob:!\n"))
	ruled := mqtttest.Start(t, mqtttest.InMemory, underACL(t, "topic t\n"))
	moveLink(t, ruled.Config.ACLFile, mqtttest.WriteFile(t, "acl", "# The rules:\n\n"))
	ann := broker.Connect(v5, "ann", ownLogin("ann"))

	moveLink(t, broker.Config.PasswordFile, mqtttest.WriteFile(t, "blank", "\n"))
	broker.Log.Await(filesRefused, "is empty")
	ann.Ping()
	ruled.Log.Await(filesRefused, "is empty")
	expectPublish(t, ruled.Connect(v5, "anybody"), "t", true)
	unwatched.Connect(v5, "ann", ownLogin("ann"))
	callAPI(t, &broker.Endpoints, http.MethodPost, "reload", "")
	ann.ExpectDisconnect(loginForbidden)
	expectSame(t, "the metric", metricOf(t, &broker.Endpoints, "heirmq_file_reload_failing"), 0)
}

func TestAReloadAnswersTheTokenThatItEnds(t *testing.T) {
	t.Parallel()
	path := mqtttest.WriteFile(t, "token", "token-0")
	broker := mqtttest.Start(t, mqtttest.InMemory, func(cfg *heirmq.Config) { cfg.AdminTokenFile, cfg.WatchFiles = path, false })
	reload := func(turn int) (status int) {
		request, _ := http.NewRequest(http.MethodPost, broker.HTTP+"/api/v1/reload", nil)
		request.Header.Set("Authorization", fmt.Sprint("Bearer token-", turn))
		if response, err := http.DefaultClient.Do(request); err == nil {
			status, _ = response.StatusCode, response.Body.Close()
		}
		return status
	}
	mqtttest.Check(t, os.WriteFile(path, []byte("token-1"), 0o600))
	expectSame(t, "the answers", []int{reload(0), reload(0), reload(1)}, []int{http.StatusOK, http.StatusUnauthorized, http.StatusOK})

	// Close waits for requests, which must not be waiting for Close.
	var asking sync.WaitGroup
	for range 4 {
		asking.Go(func() {
			for reload(1) == http.StatusOK {
				continue
			}
		})
	}
	broker.Log.AwaitCount(10, "settings reloaded")
	broker.Stop()
	asking.Wait()
}
