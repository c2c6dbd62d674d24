package e2e

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// An uplink is the way from a site to its centre.
type uplink struct {
	net.Listener
	// down closes new connections, and deaf loses what the centre sends.
	down, deaf atomic.Bool
	// ends are those of the connections so far.
	mu   sync.Mutex
	ends []net.Conn
}

func newUplink(t *testing.T, centre string) *uplink {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	mqtttest.Check(t, err)
	u := &uplink{Listener: listener}
	var running sync.WaitGroup
	t.Cleanup(func() {
		_ = u.Close()
		u.cut()
		running.Wait()
	})
	pass := func(to, from net.Conn, lost func() bool) {
		_, _ = io.Copy(lossyWriter{to, lost}, from)
		_ = to.Close()
	}
	running.Go(func() {
		for {
			near, err := u.Accept()
			if err != nil {
				return
			}
			if far := u.reach(near, centre); far != nil {
				running.Go(func() { pass(far, near, func() bool { return false }) })
				running.Go(func() { pass(near, far, u.deaf.Load) })
			} else {
				_ = near.Close()
			}
		}
	})
	return u
}

func (u *uplink) reach(near net.Conn, centre string) net.Conn {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.down.Load() {
		return nil
	}
	far, err := net.Dial("tcp", centre)
	if err != nil {
		return nil
	}
	u.ends = append(u.ends, near, far)
	return far
}

// cut leaves the link down.
func (u *uplink) cut() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.down.Store(true)
	for _, end := range u.ends {
		_ = end.Close()
	}
}

type lossyWriter struct {
	io.Writer
	lost func() bool
}

func (w lossyWriter) Write(data []byte) (int, error) {
	if w.lost() {
		return len(data), nil
	}
	return w.Writer.Write(data)
}

// cutOver runs the commands of the manual's procedure, and returns what they print before the last starts the broker.
func cutOver(t *testing.T, site *savingMosquitto) (printed string, broker *mqtttest.Process) {
	site.Signal(syscall.SIGTERM)
	site.Succeed()
	folder := t.TempDir()
	mqtttest.Check(t, os.Symlink(mqtttest.Command(t).Path, filepath.Join(folder, "heirmq")))
	places := strings.NewReplacer("/etc/mosquitto/mosquitto.conf", site.config, "/var/lib/mosquitto/mosquitto.db", site.database)
	run := func(script string) *mqtttest.Process {
		command := exec.Command(mqtttest.Need(t, "sh"), "-ec", places.Replace(script))
		command.Dir, command.Env = folder, []string{"PATH=" + folder, "GORACE=atexit_sleep_ms=0"}
		return mqtttest.RunCommand(t, command)
	}
	for _, step := range mqtttest.ShellExamples(t, "../docs/mosquitto.md") {
		if strings.HasPrefix(step.Script, "heirmq serve") {
			broker = run("exec " + step.Script)
			broker.Stderr.Await("msg=listening")
			return printed, broker
		}
		printed += run(step.Script).Succeed()
	}
	t.Fatal("the manual does not start the broker")
	return "", nil
}

func TestASiteWithABridgeAndABacklogIsCutOverByTheManual(t *testing.T) {
	place := newComparison(t)
	const before, backlog = 3, 150 // more than a Mosquitto has in flight
	authority := mqtttest.NewAuthority(t)
	own := authority.Issue("localhost")
	centre := startSavingMosquitto(t, fmt.Sprintf("set_tcp_nodelay true\nlog_type all\npassword_file %s\n"+
		"listener $1 127.0.0.1\nlistener $2 127.0.0.1\ncertfile %s\nkeyfile %s\n", passwordsOf(t, "site7", "office"), own.CertFile, own.KeyFile))
	link := newUplink(t, "127.0.0.1:"+centre.ports[1])
	host, port, _ := net.SplitHostPort(place.address)
	// The ACL gives the bridge's local user nothing, which hinders neither broker.
	acl := mqtttest.WriteFile(t, "acl", "user sensor\ntopic write plant/#\nuser panel\ntopic read plant/#\ntopic read cmd/#\ntopic read $SYS/#\n")
	site := startSavingMosquitto(t, fmt.Sprintf(`listener %s %s
set_tcp_nodelay true
password_file %s
acl_file %s
connection centre
address %s
bridge_cafile %s
remote_username site7
remote_password site7-password
local_username nobody
restart_timeout 1
topic # out 2 plant/ sites/7/data/
topic # in 2 cmd/ sites/7/cmd/
`, port, host, passwordsOf(t, "sensor", "panel"), acl, link.Addr(), authority.CertFile))

	local := func(version mqtttest.Version, id, user string, options ...mqtttest.Option) *mqtttest.Client {
		return mqtttest.NewClient(t, mqtttest.Dial(t, "mqtt://"+place.address, nil), version).Connect(id, append(options, ownLogin(user))...)
	}
	machine, err := os.Hostname()
	mqtttest.Check(t, err)
	bridgeID := machine + ".centre"
	awaitState := func(want string) {
		watcher := local(v5, "", "panel").Subscribe(0, "$SYS/broker/connection/"+bridgeID+"/state")
		for watcher.Receive().Text() != want {
			continue
		}
		watcher.Close()
	}
	awaitState("1")
	centre.Stderr.Await("Sending SUBACK to " + bridgeID)

	office := centre.connect(0, v5, "office", ownLogin("office"))
	archive := centre.connect(0, v5, "archive", ownLogin("office"), mqtttest.Persistent).Subscribe(2, "sites/7/data/level")
	sensor := local(v311, "sensor", "sensor", mqtttest.Persistent)
	panel := local(v5, "panel", "panel", mqtttest.Persistent).Subscribe(2, "cmd/#")
	site.leave(local(v311, "historian", "panel", mqtttest.Persistent).Subscribe(2, "plant/level"))
	sent := 0
	publishBoth := func(count int) {
		for range count {
			sensor.Publish("plant/level", strconv.Itoa(sent), 2)
			office.Publish("sites/7/cmd/valve", strconv.Itoa(sent), 2)
			sent++
		}
	}
	take := func(c *mqtttest.Client, topic string, from, to int) {
		for i := from; i < to; i++ {
			c.Take(topic, strconv.Itoa(i))
		}
	}
	publishBoth(before)
	take(archive, "sites/7/data/level", 0, before)
	take(panel, "cmd/valve", 0, before)
	centre.leave(archive)
	site.leave(panel)

	// The link fails in one direction first, so QoS 2 exchanges are left half done on both sides.
	link.deaf.Store(true)
	publishBoth(5)
	centre.Stderr.AwaitCount(sent, "Received PUBLISH from "+bridgeID, "sites/7/data/level")
	link.cut()
	awaitState("0")
	publishBoth(backlog)
	sensor.Retain("plant/mode", "automatic", 1)
	office.Retain("sites/7/cmd/target", "21", 1)
	// The sensor's last exchange is half done too, and so is the historian's first.
	unreleased := &packets.Publish{Topic: "plant/level", Payload: []byte(strconv.Itoa(sent)), QoS: 2, PacketID: 5000}
	sensor.Send(unreleased)
	mqtttest.Expect[*packets.Pubrec](sensor)
	first := local(v311, "historian", "panel", mqtttest.Persistent).ExpectMessage("plant/level", "0")

	printed, broker := cutOver(t, site)
	expectWords(t, printed, "take-over-session: local."+bridgeID)

	// While the link is still down, the site serves its own clients as it did.
	stranger := mqtttest.NewClient(t, mqtttest.Dial(t, "mqtt://"+place.address, nil), v5)
	expectSame(t, "whether a guess gets in", stranger.TryConnect("guess", mqtttest.Login("panel", "guess")) == 0, false)
	expectSame(t, "the answer to a reader's PUBLISH", local(v5, "", "panel").TryPublish(&packets.Publish{Topic: "plant/level", QoS: 1, Properties: new(packets.Properties)}), 0x87)
	local(v5, "", "panel").Subscribe(1, "plant/mode").Take("plant/mode", "automatic")
	sensor = expectSessionPresent(t, local(v311, "sensor", "sensor", mqtttest.Persistent), true)
	unreleased.Duplicate = true
	sensor.Send(unreleased)
	mqtttest.Expect[*packets.Pubrec](sensor)
	sensor.Send(&packets.Pubrel{PacketID: unreleased.PacketID})
	mqtttest.Expect[*packets.Pubcomp](sensor)
	office.Publish("sites/7/cmd/valve", strconv.Itoa(sent), 2)
	sent++
	publishBoth(3)
	historian := expectSessionPresent(t, local(v311, "historian", "panel", mqtttest.Persistent), true)
	expectSame(t, "the packet id of the repeat", historian.Take("plant/level", "0").PacketID, first.PacketID)
	take(historian, "plant/level", 1, sent)

	link.deaf.Store(false)
	link.down.Store(false)
	awaitState("1")
	publishBoth(3)
	take(historian, "plant/level", sent-3, sent)
	archive = expectSessionPresent(t, centre.connect(0, v5, "archive", ownLogin("office"), mqtttest.Persistent), true)
	take(archive, "sites/7/data/level", before, sent)
	panel = expectSessionPresent(t, local(v5, "panel", "panel", mqtttest.Persistent), true)
	// A retained message comes again with each SUBSCRIBE, a bridge's too, so only the others are counted.
	targets := 0
	for next := before; next < sent; {
		m := panel.Receive()
		if panel.Ack(m); m.Topic == "cmd/target" {
			targets++
			continue
		}
		expectSame(t, "the panel's next message", m.Topic+" "+m.Text(), "cmd/valve "+strconv.Itoa(next))
		next++
	}
	expectSame(t, "whether the panel got the target", targets > 0, true)
	expectSame(t, "the target's retain flag", local(v5, "", "panel").Subscribe(1, "cmd/target").Take("cmd/target", "21").Retain, true)
	expectSame(t, "the mode's retain flag", office.Subscribe(1, "sites/7/data/mode").Take("sites/7/data/mode", "automatic").Retain, true)
	for _, c := range []*mqtttest.Client{historian, archive} {
		c.ExpectNothing()
	}
	if all := printed + broker.Stderr.String(); strings.Contains(all, "site7-password") {
		t.Errorf("the bridge's password is in:\n%s", all)
	}
}
