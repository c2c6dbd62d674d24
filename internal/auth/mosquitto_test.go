package auth

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/packet"
)

func findProgram(t *testing.T, name string) string {
	t.Helper()
	for _, candidate := range []string{name, "/usr/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	if os.Getenv("HEIRMQ_TEST_STRICT") != "" {
		t.Fatalf("%s is not installed", name)
	}
	t.Skipf("%s is not installed", name)
	return ""
}

// startMosquitto runs a real Mosquitto on a Unix socket, and returns its path.
func startMosquitto(t *testing.T, settings string) string {
	t.Helper()
	program := findProgram(t, "mosquitto")
	folder := must(os.MkdirTemp("", "mq")) // t.TempDir can be too long for a socket
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	socket := filepath.Join(folder, "socket")
	settings = fmt.Sprintf("listener 0 %s\nuser %s\n%s\n", socket, must(user.Current()).Username, settings)

	broker := exec.CommandContext(t.Context(), program, "-c", writeFile(t, settings))
	log := bufio.NewScanner(must(broker.StderrPipe()))
	check(t, broker.Start())
	t.Cleanup(func() { _ = broker.Wait() })
	said := ""
	for log.Scan() {
		if said += log.Text() + "\n"; strings.HasSuffix(log.Text(), " running") {
			go func() {
				for log.Scan() { // ends when the broker does
					continue
				}
			}()
			return socket
		}
	}
	t.Fatalf("Mosquitto did not start:\n%s", said)
	return ""
}

type mqttClient struct {
	t      *testing.T
	conn   net.Conn
	unread []byte
}

// connect returns the reason in the CONNACK too.
func connect(t *testing.T, socket, clientID, user, password string) (*mqttClient, packet.Reason) {
	c := &mqttClient{t: t, conn: must(net.Dial("unix", socket))}
	t.Cleanup(func() { _ = c.conn.Close() })
	check(t, c.conn.SetDeadline(time.Now().Add(patience)))
	hello := packet.Connect{
		Version: packet.V5, ClientID: clientID, CleanStart: true,
		HasUsername: user != "", Username: user, HasPassword: password != "", Password: []byte(password),
	}
	connack, _ := c.exchange(hello.Append(nil), packet.TypeConnack)
	return c, packet.Reason(connack.Body[1])
}

// exchange sends a packet, and counts the messages that come before its answer.
func (c *mqttClient) exchange(request []byte, answer packet.Type) (frame packet.Frame, messages int) {
	_, err := c.conn.Write(request)
	check(c.t, err)
	for {
		if frame = must(packet.Split(c.unread, packet.MaxSize)); frame.Size == 0 {
			buffer := make([]byte, 4096)
			c.unread = append(c.unread, buffer[:must(c.conn.Read(buffer))]...)
			continue
		}
		if c.unread = c.unread[frame.Size:]; frame.Type == answer {
			return frame, messages
		}
		if frame.Type == packet.TypePublish {
			messages++
		}
	}
}

// reaches reports whether a message from c is delivered to a subscriber.
func (c *mqttClient) reaches(subscriber *mqttClient, topic string) bool {
	subscribe := packet.Subscribe{PacketID: 1, Requests: []packet.Request{{Filter: topic}}}
	ping := packet.AppendEmpty(nil, packet.TypePingreq)
	subscriber.exchange(subscribe.Append(nil, packet.V5), packet.TypeSuback)
	publish := packet.Publish{Topic: topic, QoS: 1, PacketID: 1}
	c.exchange(publish.Append(nil, packet.V5), packet.TypePuback)
	_, messages := subscriber.exchange(ping, packet.TypePingresp)
	return messages > 0
}

func TestACLsMeanWhatTheyDoInMosquitto(t *testing.T) {
	path := writeFile(t, sampleACL+"user witness\ntopic #\ntopic $app/#\ntopic $other\n")
	socket := startMosquitto(t, "allow_anonymous true\nacl_file "+path)
	policy := load(t, Settings{ACLFile: path})
	for _, c := range sharedACLCases() {
		client, _ := connect(t, socket, c.clientID, c.user, "")
		witness, _ := connect(t, socket, "witness", "witness", "")
		theirs := ""
		if witness.reaches(client, c.topic) {
			theirs += "r"
		}
		if client.reaches(witness, c.topic) {
			theirs += "w"
		}
		if ours := fileRights(policy, c); ours != theirs || theirs != c.rights {
			t.Errorf("%+v: %q here, %q in Mosquitto", c, ours, theirs)
		}
	}
}

func TestPasswordFilesAreSharedWithMosquitto(t *testing.T) {
	program, path := findProgram(t, "mosquitto_passwd"), writeFile(t, "")
	for _, arguments := range [][]string{
		{"-H", "sha512", "-b", path, "six", "blåbær: 1"},
		{"-H", "sha512-pbkdf2", "-b", path, "zoë von berg", "blåbær: 1"},
		{"-b", path, "changed", "old"},
		{"-b", path, "deleted", "blåbær: 1"},
	} {
		if output, err := exec.Command(program, arguments...).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
	}
	if text := string(must(os.ReadFile(path))); !strings.Contains(text, ":$6$") || !strings.Contains(text, ":$7$") {
		t.Fatalf("mosquitto_passwd did not write both forms:\n%s", text)
	}
	check(t, SetPassword(path, "changed", []byte("blåbær: 1")))
	check(t, SetPassword(path, "added här", []byte("blåbær: 1")))
	check(t, DeletePassword(path, "deleted"))

	socket := startMosquitto(t, "allow_anonymous true\npassword_file "+path)
	policy := load(t, Settings{PasswordFile: path, AllowAnonymous: true})
	for _, user := range []string{"six", "zoë von berg", "changed", "added här", "deleted"} {
		for _, secret := range []string{"blåbær: 1", "old", ""} {
			want := user != "deleted" && secret == "blåbær: 1"
			_, theirs := connect(t, socket, "client", user, secret)
			ours := receive(t, startLogin(policy, password(user, secret))).Reason
			if ours.Failed() == want || theirs.Failed() == want {
				t.Errorf("%q with %q: %v here, %v in Mosquitto", user, secret, ours, theirs)
			}
		}
	}
}
