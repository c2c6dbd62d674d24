package e2e

import (
	"flag"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// Each folder in testdata/data-folders was written by a released version, which
// was then killed. They are never rewritten: a new format adds a folder.
var writeFixture = flag.String("write-fixture", "", "add a data folder of this `name` to testdata/data-folders, and an archive to testdata/archives")

const (
	fixtures         = "testdata/data-folders"
	fixtureBacklog   = 300
	fixtureLargeSize = 5000
)

func TestStorageOpensReleasedFolders(t *testing.T) {
	t.Parallel()
	if *writeFixture != "" {
		mqtttest.Check(t, os.CopyFS(filepath.Join(fixtures, *writeFixture), os.DirFS(makeFixture(t))))
	}
	folders, err := os.ReadDir(fixtures)
	if err != nil || len(folders) == 0 {
		t.Fatalf("no folders to open: %v", err)
	}
	for _, folder := range folders {
		t.Run(folder.Name(), func(t *testing.T) {
			t.Parallel()
			checkFixture(t, mqtttest.Start(t, func(cfg *heirmq.Config) {
				mqtttest.Check(t, os.CopyFS(cfg.Data, os.DirFS(filepath.Join(fixtures, folder.Name()))))
			}))
		})
	}
}

// Each archive in testdata/archives is a released version's backup of its data folder.
func TestStorageRestoresReleasedArchives(t *testing.T) {
	t.Parallel()
	if *writeFixture != "" {
		archive, err := os.ReadFile(backUp(t, mqtttest.Serve(t, "--data", makeFixture(t))))
		mqtttest.Check(t, err)
		mqtttest.Check(t, os.WriteFile(filepath.Join("testdata/archives", *writeFixture+".tar"), archive, 0o600))
	}
	archives, err := filepath.Glob("testdata/archives/*.tar")
	if err != nil || len(archives) == 0 {
		t.Fatalf("no archives to restore: %v", err)
	}
	for _, archive := range archives {
		checkFixture(t, mqtttest.Start(t, func(cfg *heirmq.Config) { cfg.Data = restoreArchive(t, archive) }))
	}
}

// makeFixture leaves one of everything that is stored, part of it in tables and
// part in the log.
func makeFixture(t *testing.T) (data string) {
	t.Helper()
	server := mqtttest.Serve(t)
	for _, write := range [][3]string{
		{"POST", "/api/v1/tags", `{"sensor":{"region":["north"]},"tagged":{"region":["north","east"]}}`},
		{"PUT", "/api/v1/clients/firmware/successors", `{"successors":["spare"],"on":"any","grace":"5s"}`},
		{"PUT", "/api/v1/clients/firmware/tag-keys", `["region"]`},
		{"POST", "/api/v1/bans", `{"client":"unwelcome"}`},
	} {
		if status, answer := server.Request(write[0], write[1], write[2]); status >= http.StatusMultipleChoices {
			t.Fatalf("%v: %s", write, answer)
		}
	}
	away := server.Connect(mqtttest.V5, "away", mqtttest.Persistent)
	away.SubscribeWith(&packets.Properties{SubscriptionIdentifier: new(7)}, packets.SubOptions{Topic: "backlog", QoS: 1})
	away.Subscribe(1, "wills", "$share/group/shared").Disconnect()
	tagged := server.Connect(mqtttest.V5, "tagged", mqtttest.Persistent)
	tagged.SubscribeWith(&packets.Properties{User: []packets.User{{Key: "heir-tags", Value: "region"}}}, packets.SubOptions{Topic: "by-tags", QoS: 1})
	tagged.Disconnect()
	sensor := server.Connect(mqtttest.V5, "sensor")
	fill(sensor, "backlog", fixtureBacklog, 20)
	sensor.Retain("retained/large", strings.Repeat("x", fixtureLargeSize), 1)
	server.Restart()

	sensor = server.Connect(mqtttest.V5, "sensor", mqtttest.Persistent, mqtttest.Will("wills", "sensor is gone", 1))
	sensor.PublishPacket(&packets.Publish{Topic: "retained/small", Payload: []byte("21.5"), QoS: 1, Retain: true, Properties: &packets.Properties{
		ContentType: "text/plain", MessageExpiry: new(uint32(4_000_000_000)), User: []packets.User{{Key: "unit", Value: "°C"}},
	}})
	sensor.Publish("shared", "for the group", 1)

	worker := server.Connect(mqtttest.V5, "worker", mqtttest.Persistent).Subscribe(1, "$heir/successor/spare", "jobs")
	spare := server.Connect(mqtttest.V5, "spare", mqtttest.Persistent).Subscribe(1, "$heir/standby", "jobs")
	sensor.Publish("jobs", "inherited", 1)
	worker.Receive()
	worker.Close()
	spare.Receive()

	exact := server.Connect(mqtttest.V5, "exact", mqtttest.Persistent).Subscribe(2, "exact")
	sensor.Publish("exact", "released", 2)
	exact.Send(&packets.Pubrec{PacketID: exact.Receive().PacketID})
	mqtttest.Expect[*packets.Pubrel](exact)
	sensor.Send(&packets.Publish{Topic: "exact", Payload: []byte("in flight"), QoS: 2, PacketID: 99})
	mqtttest.Expect[*packets.Pubrec](sensor)
	exact.Receive()
	server.Kill()
	return server.Data
}

func checkFixture(t *testing.T, broker *mqtttest.Broker) {
	t.Helper()
	away := broker.Connect(mqtttest.V5, "away", mqtttest.Persistent)
	for i := range fixtureBacklog {
		if m := away.Take("backlog", numbered(i, 20)); !slices.Equal(m.SubscriptionIDs, []int{7}) {
			t.Fatalf("subscription ids %v", m.SubscriptionIDs)
		}
	}
	away.Take("shared", "for the group")
	away.Take("wills", "sensor is gone")
	away.Subscribe(1, "retained/#").Take("retained/large", strings.Repeat("x", fixtureLargeSize))
	if m := away.Take("retained/small", "21.5"); m.User("unit") != "°C" || m.Properties.ContentType != "text/plain" || m.Properties.MessageExpiry == nil {
		t.Errorf("properties %+v", m.Properties)
	}

	sensor := broker.Connect(mqtttest.V5, "sensor", mqtttest.Persistent)
	sensor.Send(&packets.Publish{Topic: "exact", Payload: []byte("in flight"), QoS: 2, PacketID: 99, Duplicate: true})
	mqtttest.Expect[*packets.Pubrec](sensor)
	exact := broker.Connect(mqtttest.V5, "exact", mqtttest.Persistent)
	mqtttest.Expect[*packets.Pubrel](exact)
	exact.Take("exact", "in flight")
	sensor.Publish("exact", "and no repeat", 1)
	exact.Take("exact", "and no repeat")

	m := broker.Connect(mqtttest.V5, "spare", mqtttest.Persistent).Take("jobs", "inherited")
	if m.User("heir-for") != "worker" || m.User("heir-redelivered") != "true" || m.User("heir-term") != "2" {
		t.Errorf("marks %v", m.Properties.User)
	}

	broker.Connect(mqtttest.V5, "stranger").Publish("by-tags", "no tags", 1)
	sensor.Publish("by-tags", "north", 1)
	broker.Connect(mqtttest.V5, "tagged", mqtttest.Persistent).Take("by-tags", "north")

	awaitStored(t, &broker.Endpoints, "/api/v1/clients/firmware/successors", `["spare"]`, `"any"`, `"5s"`)
	awaitStored(t, &broker.Endpoints, "/api/v1/clients/firmware/tag-keys", `["region"]`)
	if reason := broker.Dial(mqtttest.V5).TryConnect("unwelcome"); reason != 0x8A {
		t.Errorf("a banned client was answered with 0x%02X", reason)
	}
}
