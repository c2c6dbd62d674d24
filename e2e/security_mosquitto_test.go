package e2e

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/auth"
	"github.com/heirmq/heirmq/internal/mqtttest"
)

func TestPasswordFilesAreSharedWithMosquitto(t *testing.T) {
	t.Parallel()
	const secret = "blåbær: 1"
	path := mqtttest.WriteFile(t, "passwords", "")
	for _, arguments := range [][]string{
		{"-H", "sha512", "-b", path, "six", secret},
		{"-H", "sha512-pbkdf2", "-b", path, "zoë von berg", secret},
		{"-b", path, "changed", "old"},
		{"-b", path, "deleted", secret},
	} {
		mqtttest.Run(t, "mosquitto_passwd", arguments...).Succeed()
	}
	mqtttest.Check(t, auth.SetPassword(path, "changed", []byte(secret)))
	mqtttest.Check(t, auth.SetPassword(path, "added här", []byte(secret)))
	mqtttest.Check(t, auth.DeletePassword(path, "deleted"))
	text, err := os.ReadFile(path)
	if err != nil || !strings.Contains(string(text), "six:$6$") || !strings.Contains(string(text), "berg:$7$") {
		t.Fatalf("mosquitto_passwd did not write both forms: %v\n%s", err, text)
	}

	urls := map[string]string{"Mosquitto": runRealMosquitto(t, "password_file "+path)}
	for form, saved := range map[string]string{"clean": string(text), "Windows": savedOnWindows(string(text)), "UTF-16": savedAsUTF16(t, string(text))} {
		urls[form] = mqtttest.Start(t, mqtttest.InMemory, func(cfg *heirmq.Config) { cfg.PasswordFile = mqtttest.WriteFile(t, "passwords", saved) }).URL()
	}
	for name, url := range urls {
		for _, user := range []string{"six", "zoë von berg", "changed", "added här", "deleted"} {
			for _, password := range []string{secret, "old", ""} {
				client := mqtttest.NewClient(t, mqtttest.Dial(t, url, nil), mqtttest.V311)
				if got := client.TryConnect("client", mqtttest.Login(user, password)); (got == 0) != (user != "deleted" && password == secret) {
					t.Errorf("%s: %q with %q got %d", name, user, password, got)
				}
				client.Close()
			}
		}
	}
}

// A sampleRight is a row of the table that internal/auth checks without a broker.
type sampleRight struct {
	Client, User, Topic string
	// Rights holds r and w. Mosquitto is given where it allows more.
	Rights    string
	Mosquitto *string
}

func TestACLsGiveTheDeliveriesOfMosquitto(t *testing.T) {
	t.Parallel()
	rules, err := os.ReadFile("../internal/auth/testdata/sample.acl")
	mqtttest.Check(t, err)
	table, err := os.ReadFile("../internal/auth/testdata/sample_cases.json")
	mqtttest.Check(t, err)
	var cases []sampleRight
	mqtttest.Check(t, json.Unmarshal(table, &cases))

	ours := mqtttest.Start(t, mqtttest.InMemory, underACL(t, string(rules))).URL()
	theirs := runRealMosquitto(t, "acl_file "+mqtttest.WriteFile(t, "acl", string(rules)))
	for _, c := range cases {
		if got, want := c.deliveries(t, ours), deliveriesOfRights(c.Rights); !slices.Equal(got, want) {
			t.Errorf("%+v: got %q here", c, got)
		}
		if c.Mosquitto == nil {
			c.Mosquitto = &c.Rights
		}
		if got, want := c.deliveries(t, theirs), deliveriesOfRights(*c.Mosquitto); !slices.Equal(got, want) {
			t.Errorf("%+v: got %q in Mosquitto", c, got)
		}
	}
}

func deliveriesOfRights(rights string) (payloads []string) {
	if strings.Contains(rights, "r") {
		payloads = append(payloads, "read retained", "read live", "read will", "read queued")
	}
	if strings.Contains(rights, "w") {
		payloads = append(payloads, "write retained", "write live", "write will")
	}
	return payloads
}

// deliveries sends messages of every kind from a witness to the client and
// back, and returns the payloads that arrive.
func (c sampleRight) deliveries(t *testing.T, url string) (payloads []string) {
	connect := func(id, user string, options ...mqtttest.Option) *mqtttest.Client {
		options = append(options, func(hello *packets.Connect) { hello.UsernameFlag, hello.Username = user != "", user })
		return mqtttest.NewClient(t, mqtttest.Dial(t, url, nil), mqtttest.V5).Connect(id, options...)
	}
	send := func(from *mqtttest.Client, payload string, retain bool) {
		from.TryPublish(&packets.Publish{Topic: c.Topic, Payload: []byte(payload), QoS: 1, Retain: retain})
	}
	die := func(client *mqtttest.Client) {
		client.Send(&packets.Disconnect{ReasonCode: packets.DisconnectDisconnectWithWillMessage})
		client.Drain()
		client.Close()
	}
	collect := func(at *mqtttest.Client) {
		at.Ping()
		at.Ping()
		at.Send(new(packets.Pingreq))
		for m, more := at.Next().(*mqtttest.Message); more; m, more = at.Next().(*mqtttest.Message) {
			payloads = append(payloads, m.Text())
			at.Ack(m)
		}
	}

	witness := connect("witness", "witness", mqtttest.Will(c.Topic, "read will", 1))
	send(witness, "read retained", true)
	client := connect(c.Client, c.User, mqtttest.Persistent, mqtttest.CleanStart).Subscribe(1, c.Topic)
	send(witness, "read live", false)
	die(witness)
	collect(client)
	client.Disconnect()
	witness = connect("witness", "witness")
	send(witness, "read queued", false)
	client = connect(c.Client, c.User, mqtttest.Persistent)
	collect(client)
	client.Disconnect()

	client = connect(c.Client, c.User, mqtttest.Will(c.Topic, "write will", 1))
	send(witness, "", true)
	send(client, "write retained", true)
	witness.Subscribe(1, c.Topic)
	send(client, "write live", false)
	die(client)
	collect(witness)
	send(witness, "", true)
	witness.Disconnect()
	return payloads
}
