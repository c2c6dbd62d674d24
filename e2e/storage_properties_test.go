package e2e

import (
	"crypto/rand"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestStorageKeepsLargePropertiesOnce(t *testing.T) {
	t.Parallel()
	s := newStage(t, v5)
	const sessions = 20
	for i := range sessions {
		s.client(strconv.Itoa(i), mqtttest.Persistent).Subscribe(1, "t").Disconnect()
	}
	// Random text, which the store cannot compress.
	var properties packets.Properties
	for i := range 20_000 {
		properties.User = append(properties.User, packets.User{Key: strconv.Itoa(i), Value: rand.Text()})
	}
	payloads := []string{"", "small", numbered(1, 5000)}
	for _, payload := range payloads {
		p := publishWith("t", payload, 1, properties)
		p.Retain = true
		s.sender().PublishPacket(p)
	}
	expectWhole := func(c *mqtttest.Client, payload string) (m *mqtttest.Message) {
		if m = c.ExpectMessage("t", payload); !slices.Equal(m.Properties.User, properties.User) {
			t.Fatalf("%s got other properties than were published", c.ID)
		}
		return m
	}
	size := expectWhole(s.back("0"), payloads[0]).Size // and leave it in flight
	s.stop()

	var stored int
	mqtttest.Check(t, filepath.WalkDir(s.Config.Data, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		stored += len(data)
		return err
	}))
	if copies := stored / size / len(payloads); copies > sessions/4 {
		t.Errorf("the folder has about %d copies of each message", copies)
	}

	s.Restart()
	for _, id := range []string{"0", "1"} {
		c := s.back(id)
		for _, payload := range payloads {
			c.Ack(expectWhole(c, payload))
		}
	}
	expectWhole(s.client("late").Subscribe(1, "t"), payloads[2])
}
