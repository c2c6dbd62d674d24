package e2e

import (
	"flag"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// Each folder in testdata/access-folders was written by a released version, which was then killed.
// It has what data format 3 added. They are never rewritten: a new format adds a folder.
var writeAccessFixture = flag.String("write-access-fixture", "", "add a data folder of this `name` to testdata/access-folders")

// fixtureToken is the file, in such a folder, with the secret of its named token.
const fixtureToken = "viewer-token"

func TestAccessOpensReleasedFolders(t *testing.T) {
	forEachFixture(t, "testdata/access-folders", *writeAccessFixture, makeAccessFixture, func(t *testing.T, folder string) {
		server := mqtttest.Serve(t, "--accounts", "--data", folder)
		holder := func(name string) *apiUser {
			secret, err := os.ReadFile(filepath.Join(folder, name))
			mqtttest.Check(t, err)
			return holding(t, &server.Endpoints, strings.TrimSpace(string(secret)))
		}
		admin, viewer := holder("admin-token"), holder(fixtureToken)
		viewer.sees("GET dead-letters", "", `{"items":[{"client":"first","topic":"ann/jobs","publisher":"writer","failures":1}]}`)
		viewer.expect(http.StatusForbidden, "POST clients/first/dead-letters/retry", "")
		expectWords(t, string(admin.expect(http.StatusOK, "GET audit", "")), "/api/v1/roles/own")

		expectConnack(t, server.Dial(v5), loginWrong, "", mqtttest.Login("ann", "guess"))
		first, second := server.Connect(v5, "first", ownLogin("ann"), mqtttest.Persistent), server.Connect(v5, "second", ownLogin("ann"), mqtttest.Persistent)
		second.Take("ann/jobs", "job")
		for _, reader := range []*mqtttest.Client{first, second} {
			reader.Take("ann/news", numbered(1, fixtureSharedSize))
		}
		expectPublish(t, first, "other", false)
		admin.sees("POST clients/first/dead-letters/retry", "", `{"retried":1}`)
		first.Take("ann/jobs", "job")
	})
}

// fixtureSharedSize is enough for a message to be stored once for all its queues.
const fixtureSharedSize = 1000

// makeAccessFixture leaves a role, an account, a named token, audit entries, a dead letter and
// a message that two queues share.
func makeAccessFixture(t *testing.T) (data string) {
	t.Helper()
	server := mqtttest.Serve(t, "--accounts")
	admin := adminOf(t, server)
	admin.putRole("own", "allow readwrite %u/#")
	admin.putAccount("ann", "own")
	secret := admin.makeToken("onlooker", "viewer")
	admin.expect(http.StatusOK, "PUT clients/first/max-deliveries", `{"max_deliveries":3}`)
	server.Connect(v5, "second", ownLogin("ann"), mqtttest.Persistent).Subscribe(1, "ann/#").Disconnect()
	first := server.Connect(v5, "first", ownLogin("ann"), mqtttest.Persistent).Subscribe(1, "ann/#")
	writer := server.Connect(v5, "writer", ownLogin("ann"))
	writer.Publish("ann/jobs", "job", 1)
	turnDown(first, "ann/jobs")
	first.Disconnect()
	admin.awaits("GET clients/first", `{"dead_letters":1,"online":false}`)
	writer.Publish("ann/news", numbered(1, fixtureSharedSize), 1)
	server.Kill()
	mqtttest.Check(t, os.Remove(filepath.Join(server.Data, "admin-token")))
	mqtttest.Check(t, os.WriteFile(filepath.Join(server.Data, fixtureToken), []byte(secret), 0o600))
	return server.Data
}
