package e2e

import (
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/big"
	"net"
	"net/http"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// A comparison serves one mosquitto.conf from Mosquitto, and then its import from HeirMQ.
type comparison struct {
	*testing.T
	// address is for the file's listener, where it is spelled $PORT $HOST.
	address string
	folder  string
}

// newComparison picks an address on loopback that other tests do not use, since
// Mosquitto cannot choose a free port itself. Only Linux has such addresses.
func newComparison(t *testing.T) comparison {
	t.Helper()
	t.Parallel()
	host := []byte{127, 17, 0, 1}
	_, _ = rand.Read(host[2:])
	free, err := net.Listen("tcp", net.IP(host).String()+":0")
	mqtttest.Check(t, err)
	mqtttest.Check(t, free.Close())
	return comparison{t, free.Addr().String(), t.TempDir()}
}

func (c comparison) save(name, text string) string {
	c.Helper()
	host, port, _ := net.SplitHostPort(c.address)
	path := filepath.Join(c.folder, name)
	mqtttest.Check(c, os.MkdirAll(filepath.Dir(path), 0o700))
	mqtttest.Check(c, os.WriteFile(path, []byte(strings.NewReplacer("$HOST", host, "$PORT", port, "$FOLDER", c.folder).Replace(text)), 0o600))
	return path
}

func (c comparison) mosquitto(options string) (source string, broker *mqtttest.Process) {
	c.Helper()
	account, err := user.Current()
	mqtttest.Check(c, err)
	source = c.save("mosquitto.conf", "user "+account.Username+"\n"+options)
	broker = mqtttest.Run(c, "mosquitto", "-c", source)
	broker.Stderr.Await(" running")
	return source, broker
}

func (c comparison) heirmq(settings string) *mqtttest.Process {
	c.Helper()
	command := mqtttest.Command(c, "serve", "--config", settings)
	command.Dir = c.TempDir()
	broker := mqtttest.RunCommand(c, command)
	text, err := os.ReadFile(settings)
	mqtttest.Check(c, err)
	broker.Stderr.AwaitCount(strings.Count(string(text), "\n  \""), "msg=listening") // one for each URL in the list
	return broker
}

func (c comparison) expectOfBoth(options, want string, observe func() string) {
	c.Helper()
	source, mosquitto := c.mosquitto(options)
	expectSame(c.T, "Mosquitto's answers", observe(), want)
	mosquitto.Kill()
	c.heirmq(importConfig(c.T, source))
	expectSame(c.T, "HeirMQ's answers", observe(), want)
}

func (c comparison) dial() *mqtttest.Client {
	return mqtttest.NewClient(c, mqtttest.Dial(c, "mqtt://"+c.address, nil), v5)
}

// rights says who gets in, and whether ann may publish in the plant and in the office.
func (c comparison) rights() string {
	ann := c.dial().Connect("ann", mqtttest.Login("ann", "secret"))
	may := func(topic string) bool {
		return ann.TryPublish(&packets.Publish{Topic: topic, QoS: 1, Properties: new(packets.Properties)}) < 0x80
	}
	return fmt.Sprint("anonymous ", c.dial().TryConnect("a") == 0, ", guess ", c.dial().TryConnect("b", mqtttest.Login("ann", "guess")) == 0,
		", plant ", may("plant/a"), ", office ", may("office"))
}

const annInThePlant = "anonymous false, guess false, plant true, office false"

// admits reports whether a client with these settings gets in over TLS 1.2.
func (c comparison) admits(settings *tls.Config) bool {
	settings.ServerName, settings.MaxVersion = "localhost", tls.VersionTLS12
	conn, err := mqtttest.TryDial("mqtts://"+c.address, settings)
	if err != nil {
		return false
	}
	defer func() { _ = conn.Close() }()
	return mqtttest.NewClient(c, conn, v5).TryConnect("modem") == 0
}

// These files need Mosquitto 2.0, since 2.1 refuses an option with no value.
func TestImportOfUntidyFilesServesAsMosquittoDoes(t *testing.T) {
	c := newComparison(t)
	c.save("rights #2", "user ann\ntopic plant/#\n")
	c.save("conf.d/Ab.conf", "allow_anonymous true\n")
	c.save("conf.d/aa.conf", "# Gr\xfc\xdfe\r\nallow_anonymous 0 for now\r\n# was\rallow_anonymous true\r\n")
	c.save("conf.d/z.conf.dpkg-old", "allow_anonymous true\n")
	mqtttest.Check(t, os.Symlink(os.DevNull, filepath.Join(c.folder, "conf.d/off.conf")))
	c.expectOfBoth("  listener $PORT  $HOST # K\xfcche\r\nmax_connections\npassword_file  "+annsPasswords(t)+" \t\r\n"+
		"acl_file $FOLDER/rights #2\ninclude_dir $FOLDER/conf.d\n\x00\x00", annInThePlant, c.rights)
}

func TestImportedLimitsAreThoseThatMosquittoAnnounces(t *testing.T) {
	c := newComparison(t)
	const options = "listener $PORT $HOST\nallow_anonymous true\nmax_topic_alias 3\nmax_packet_size 4096 bytes\nmax_keepalive 30\nmax_inflight_messages 5 or so\n"
	c.expectOfBoth(options, "3 4096 30 5", func() string {
		terms := c.dial().Connect("pump", mqtttest.KeepAlive(600)).Connack.Properties
		return fmt.Sprint(*terms.TopicAliasMaximum, *terms.MaximumPacketSize, *terms.ServerKeepAlive, *terms.ReceiveMaximum)
	})
}

func TestImportedWebSocketListenerServesPagesBehindAProxy(t *testing.T) {
	c := newComparison(t)
	// Mosquitto 2.0 does not start with WebSocket listeners alone.
	options := "listener 0 " + newSocketPath(t) + "\nlistener $PORT $HOST\nprotocol websockets\nallow_anonymous true\n"
	c.expectOfBoth(options, "0", func() string {
		socket, _, err := websocket.Dial(t.Context(), "ws://"+c.address+"/mqtt", &websocket.DialOptions{ //nolint:bodyclose // the library owns the body
			Subprotocols: []string{"mqtt"}, Host: "plant.example.com",
			HTTPHeader: http.Header{"Origin": {"https://plant.example.com"}, "X-Forwarded-For": {"192.0.2.7"}},
		})
		mqtttest.Check(t, err)
		defer func() { _ = socket.CloseNow() }()
		return fmt.Sprint(mqtttest.NewClient(t, websocket.NetConn(t.Context(), socket, websocket.MessageBinary), v5).TryConnect("page"))
	})
}

func TestImportedCiphersLetAnOldModemIn(t *testing.T) {
	c := newComparison(t)
	cert, key := filepath.Join(c.folder, "cert.pem"), filepath.Join(c.folder, "key.pem")
	mqtttest.Run(t, "openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=broker",
		"-addext", "subjectAltName=DNS:localhost", "-out", cert, "-keyout", key).Succeed()
	own, err := tls.LoadX509KeyPair(cert, key)
	mqtttest.Check(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(own.Leaf)
	options := "listener $PORT $HOST\nallow_anonymous true\ncertfile " + cert + "\nkeyfile " + key + "\nciphers ECDHE+AESGCM:AES128-SHA256\n"
	c.expectOfBoth(options, "true true false", func() string {
		with := func(suite uint16) bool { return c.admits(&tls.Config{RootCAs: roots, CipherSuites: []uint16{suite}}) }
		return fmt.Sprint(with(tls.TLS_RSA_WITH_AES_128_CBC_SHA256), with(tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256), with(tls.TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA))
	})
}

func TestImportedRevocationListKeepsACertificateOut(t *testing.T) {
	c := newComparison(t)
	authority := mqtttest.NewAuthority(t)
	own, sound, stolen := authority.Issue("broker"), authority.Issue("sound"), authority.Issue("stolen")
	list, err := x509.CreateRevocationList(rand.Reader, &x509.RevocationList{
		Number: big.NewInt(1), ThisUpdate: time.Now().Add(-time.Hour), NextUpdate: time.Now().Add(time.Hour),
		RevokedCertificateEntries: []x509.RevocationListEntry{{SerialNumber: stolen.Leaf.SerialNumber, RevocationTime: time.Now().Add(-time.Hour)}},
	}, authority.Leaf, authority.PrivateKey.(crypto.Signer))
	mqtttest.Check(t, err)
	options := fmt.Sprintf("listener $PORT $HOST\ncertfile %s\nkeyfile %s\ncafile %s\ncrlfile %s\nrequire_certificate true\nuse_identity_as_username true\n",
		own.CertFile, own.KeyFile, authority.CertFile, mqtttest.WriteFile(t, "crl.pem", string(pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: list}))))
	c.expectOfBoth(options, "true false", func() string {
		return fmt.Sprint(c.admits(authority.ClientTLS(sound)), c.admits(authority.ClientTLS(stolen)))
	})
}

// The plugins are from Mosquitto 2.1, which Debian does not have yet.
func TestImportCarriesThePluginsForPasswordsAndACLs(t *testing.T) {
	c := newComparison(t)
	c.save("acl", "user ann\ntopic plant/#\n")
	c.heirmq(importConfig(t, c.save("mosquitto.conf", "plugin_load rights /usr/lib/mosquitto_acl_file.so\nplugin_opt_acl_file $FOLDER/acl\n"+
		"listener $PORT $HOST\nplugin_use rights\nplugin /usr/lib/mosquitto_password_file.so\nplugin_opt_password_file "+annsPasswords(t))))
	expectSame(t, "the answers", c.rights(), annInThePlant)
}

func TestImportedBrokerKeepsItsMessagesWhereverItStarts(t *testing.T) {
	t.Parallel()
	for _, line := range []string{"", "retained_persistence true", "persistence false"} {
		t.Run(line, func(t *testing.T) {
			c := newComparison(t)
			settings := importConfig(t, c.save("mosquitto.conf", "listener $PORT $HOST\nallow_anonymous true\n"+line))
			broker := c.heirmq(settings)
			c.dial().Connect("pump").Retain("plant/level", "7", 1)
			broker.Kill()
			c.heirmq(settings)
			c.dial().Connect("panel").Subscribe(1, "plant/#").ExpectMessage("plant/level", "7")
		})
	}
}
