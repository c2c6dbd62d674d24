package e2e

import (
	"errors"
	"flag"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/store"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// Each folder in testdata/web-folders was written by a released version, which
// was then killed. They are never rewritten: a new format adds a folder.
var writeWebFixture = flag.String("write-web-fixture", "", "add a data folder of this `name` to testdata/web-folders")

const (
	webFixtures   = "testdata/web-folders"
	fixtureSecret = "the fixture's secret, which signs nothing"
	// fixtureSequenceExpiry keeps a stored sequence open, however old its folder is.
	fixtureSequenceExpiry = 100 * 365 * 24 * time.Hour
)

func TestWebOpensReleasedFolders(t *testing.T) {
	t.Parallel()
	if *writeWebFixture != "" {
		mqtttest.Check(t, os.CopyFS(filepath.Join(webFixtures, *writeWebFixture), os.DirFS(makeWebFixture(t))))
	}
	folders, err := os.ReadDir(webFixtures)
	if err != nil || len(folders) == 0 {
		t.Fatalf("no folders to open: %v", err)
	}
	for _, folder := range folders {
		t.Run(folder.Name(), func(t *testing.T) {
			data := t.TempDir()
			mqtttest.Check(t, os.CopyFS(data, os.DirFS(filepath.Join(webFixtures, folder.Name()))))
			checkStoredWebhook(t, data)
			in := newInbox(t)
			broker, web := startWeb(t, calling(in.URL), func(cfg *heirmq.Config) {
				cfg.Data, cfg.Limits.SequenceExpiry = data, fixtureSequenceExpiry
			})
			checkWebFixture(t, broker, web, in)
		})
	}
}

// makeWebFixture leaves a sequence that holds a message, a webhook that has
// delivered one and is stuck on the next, and an event stream's session.
func makeWebFixture(t *testing.T) (data string) {
	t.Helper()
	in := newInbox(t)
	server := mqtttest.Serve(t, callingFlags(in.URL)...)
	web := server.WebClient()
	definition := `{"filter":"numbers","url":"` + in.URL + `/stored","secret":"` + fixtureSecret + `"}`
	if status, answer := server.Request(http.MethodPut, "/api/v1/webhooks/kept", definition); status >= http.StatusMultipleChoices {
		t.Fatal(answer)
	}
	web.Subscribe("filter=numbers&client=page").Close()
	postNumber(t, web, "a", 1, http.StatusOK, "1-1")
	in.take("1")
	awaitStored(t, &server.Endpoints, "/api/v1/webhooks/kept", `"queued":0`)
	in.refuse(http.StatusInternalServerError)
	postNumber(t, web, "a", 2, http.StatusOK, "1-2")
	in.awaitRefusals(1)
	postNumber(t, web, "a", 4, http.StatusAccepted, "1-2,4-4", "Content-Type: text/plain")
	server.Kill()
	return server.Data
}

// checkStoredWebhook reads what only a call to the stored URL would show.
func checkStoredWebhook(t *testing.T, data string) {
	t.Helper()
	s, err := store.Open(store.Options{Dir: data})
	mqtttest.Check(t, err)
	var hook session.Endpoint
	var flights []session.Flight
	_, err = s.Load(store.Visitor{Session: func(saved *store.Saved) error {
		if saved.Session.Endpoint != nil {
			hook, flights = *saved.Session.Endpoint, saved.Session.Window.Flights()
		}
		return nil
	}})
	mqtttest.Check(t, errors.Join(err, s.Close()))
	if source := hook.Source; hook.Secret != fixtureSecret || source.ID == "" || source.Next != source.First+1 || len(flights) != 1 || flights[0].Position != source.Next {
		t.Errorf("the webhook %+v would not go on with number 2: %+v", hook, flights)
	}
}

// The stored URL is not on this broker's allow-list, so nothing is sent there.
func checkWebFixture(t *testing.T, broker *mqtttest.Broker, web *mqtttest.WebClient, in *inbox) {
	t.Helper()
	awaitStored(t, &broker.Endpoints, "/api/v1/webhooks/kept", `"filter":"numbers"`, `/stored"`, `"queued":1`)
	if status, answer := broker.Request(http.MethodPut, "/api/v1/webhooks/kept", in.hook("numbers")); status >= http.StatusMultipleChoices {
		t.Fatal(answer)
	}
	postNumber(t, web, "a", 2, http.StatusOK, "1-2,4-4")
	postNumber(t, web, "a", 3, http.StatusOK, "1-4")
	in.take("2")
	in.take("3")
	expectSame(t, "the held message's type", in.take("4").Get("Content-Type"), "text/plain")
	page := web.Subscribe("filter=numbers&client=page")
	for _, payload := range []string{"1", "2", "3", "4"} {
		page.Take("numbers", payload)
	}
}
