package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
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
		got := admitted(t, url, []string{"six", "zoë von berg", "changed", "added här", "deleted"}, []string{secret, "old", ""})
		if !slices.Equal(got, []string{"six:" + secret, "zoë von berg:" + secret, "changed:" + secret, "added här:" + secret}) {
			t.Errorf("%s admits %q", name, got)
		}
	}
}

// admitted returns the logins that a broker takes, of each user with each password.
func admitted(t *testing.T, url string, users, passwords []string) (logins []string) {
	for _, user := range users {
		for _, password := range passwords {
			client := mqtttest.NewClient(t, mqtttest.Dial(t, url, nil), mqtttest.V311)
			// The broker may not yet have seen the last user of an id leave.
			if client.TryConnect(fmt.Sprint("client-", len(logins)), mqtttest.Login(user, password)) == 0 {
				logins = append(logins, user+":"+password)
			}
			client.Close()
		}
	}
	return logins
}

func TestOldPasswordFilesAdmitWhomMosquittoAdmits(t *testing.T) {
	t.Parallel()
	hashOf := func(password string) string {
		path := mqtttest.WriteFile(t, "passwords", "")
		mqtttest.Run(t, "mosquitto_passwd", "-b", path, "u", password).Succeed()
		line, err := os.ReadFile(path)
		mqtttest.Check(t, err)
		return strings.TrimSpace(strings.TrimPrefix(string(line), "u:"))
	}
	one := hashOf("one")
	users := strings.Split("bare third empty plain locked crypt cut unpadded stray noted twice relocked colons spaced "+
		"dollars hidden joined second zoë nbsp nbsp\u00a0 long last", " ")
	text := strings.NewReplacer("ONE", one, "TWO", hashOf("two")).Replace(strings.Join([]string{
		"# Caf\xe9 \x96 users", "  # indented: a note", "bare", "third:ONE:Ren\xe9:1000", "empty:", ":ONE", "plain:one",
		"locked:!ONE", "crypt:$1$salt$qJH7.N4xYta3aEG/dfqo/0", "cut:" + one[:60], "unpadded:" + one[:len(one)-2],
		"stray:ONE;", "noted:ONE # a note", "twice:ONE", "twice:TWO", "relocked:ONE", "relocked:*", ":colons::ONE",
		"\tspaced \t: ONE \r\r", "dollars:" + one[1:] + "$more", "# gone\rhidden:ONE", "joined:ONE\rsecond:ONE",
		"zo\xeb:ONE", "nbsp\u00a0:ONE", "\x1a", "#" + strings.Repeat("x", 70_000), "long:ONE:" + strings.Repeat("x", 70_000), "last:ONE",
	}, "\n"))

	for name, ending := range map[string]string{"no last newline": "", "Ctrl-Z": "\r\n\x1a", "NULs": "\n" + strings.Repeat("\x00", 4096)} {
		path := mqtttest.WriteFile(t, "passwords", text+ending)
		compare := func(want string) {
			t.Helper()
			ours := mqtttest.Start(t, mqtttest.InMemory, func(cfg *heirmq.Config) { cfg.PasswordFile = path }).URL()
			for broker, url := range map[string]string{"HeirMQ": ours, "Mosquitto": runRealMosquitto(t, "password_file "+path)} {
				if got := strings.Join(admitted(t, url, users, []string{"one", "two", ""}), " "); got != want {
					t.Errorf("%s: %s admits %q, want %q", name, broker, got, want)
				}
			}
		}
		const others = "colons:one spaced:one dollars:one nbsp\u00a0:one long:one last:one"
		compare("third:one stray:one twice:two relocked:one " + others)
		mqtttest.Check(t, auth.SetPassword(path, "twice", []byte("one")))
		mqtttest.Check(t, auth.SetPassword(path, "bare", []byte("two")))
		mqtttest.Check(t, auth.DeletePassword(path, "relocked"))
		compare("bare:two third:one stray:one twice:one " + others)
	}
}

func TestOldACLFilesGiveTheRightsOfMosquitto(t *testing.T) {
	t.Parallel()
	rules := strings.Join([]string{
		"# Caf\xe9 \x96 rules\r", "user witness", "topic #", "#" + strings.Repeat("x", 70_000),
		"user ann # operator", "topic noted", `user "ann"`, "topic quoted", "user ann\u00a0", "topic nbsp",
		"user zo\xeb", "topic latin", "user pump #3", "topic pump/#", "topic deny pump/secret",
		"  user \tann \r\r", `topic read "a"`, "topic read caf\xe9", "topic read\ttab", "topic read\u00a0gap", "topic read end\u00a0",
		"topic write b ; why", "# gone\rtopic hidden", "topic deny", "topic read /+//#", "user bob", "user ann", "topic write last",
		"\x00\x00r bob", "topic lost",
	}, "\n") + "\n\x00\x00\x00"
	ours := mqtttest.Start(t, mqtttest.InMemory, underACL(t, rules)).URL()
	theirs := runRealMosquitto(t, "acl_file "+mqtttest.WriteFile(t, "acl", rules))
	for user, topics := range map[string]map[string]string{
		"ann": {
			"noted": "", "quoted": "", "nbsp": "", "a": "", `"a"`: "r", "café": "", "tab": "", "gap": "", "read\u00a0gap": "rw",
			"end": "", "end\u00a0": "r", "b": "", "b ; why": "w", "hidden": "", "deny": "rw", "/x//y": "r", "last": "w", "lost": "",
		},
		"ann # operator": {"noted": "rw"},
		`"ann"`:          {"quoted": "rw"},
		"zoë":            {"latin": ""},
		"pump #3":        {"pump/a": "rw", "pump/secret": ""},
	} {
		for topic, rights := range topics {
			c := sampleRight{Client: "client", User: user, Topic: topic}
			for broker, url := range map[string]string{"HeirMQ": ours, "Mosquitto": theirs} {
				if got := c.deliveries(t, url); !slices.Equal(got, deliveriesOfRights(rights)) {
					t.Errorf("%s: %q on %q: got %q, want the rights %q", broker, user, topic, got, rights)
				}
			}
		}
	}
}

// A sampleRight is a row of the table that internal/access/auth checks without a broker.
type sampleRight struct {
	Client, User, Topic string
	// Rights holds r and w. Mosquitto is given where it allows more.
	Rights    string
	Mosquitto *string
}

func TestACLsGiveTheDeliveriesOfMosquitto(t *testing.T) {
	t.Parallel()
	rules, err := os.ReadFile("../internal/access/auth/testdata/sample.acl")
	mqtttest.Check(t, err)
	table, err := os.ReadFile("../internal/access/auth/testdata/sample_cases.json")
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
