package e2e

import (
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

const (
	brokersTLS  = "certfile $FOLDER/broker.pem\nkeyfile $FOLDER/broker.key\n"
	plantsCerts = "cafile $FOLDER/plant-ca.pem\ncrlfile $FOLDER/plant.crl\nrequire_certificate true\n"
)

func TestImportedSiteServesEveryClientAsMosquittoDoes(t *testing.T) {
	t.Parallel()
	for _, version := range []mqtttest.Version{mqtttest.V311, v5} {
		t.Run(version.String(), func(t *testing.T) {
			s := newSite(t, version, "staff:mqtts", "local:mqtt", "plc:mqtts", "web:wss")
			s.savePasswords("staff", "ann", "hub")
			s.savePasswords("web", "ann", "guest")
			s.saveACL("local.acl", "topic apps/#\ntopic read public/#")
			s.saveACL("staff.acl", "user ann\ntopic plant/#\ntopic deny plant/secret\ntopic read plc/#")
			s.saveACL("plc.acl", "pattern plc/%u\nuser press\ntopic read plant/level\nuser ann\ntopic #")
			s.saveACL("web.acl", "user ann\ntopic read plant/#\npattern read public/#")
			before := s.serveMosquitto(`per_listener_settings true

listener $local $HOST
allow_anonymous true
acl_file $FOLDER/local.acl

listener $staff $HOST
` + brokersTLS + `password_file $FOLDER/staff
acl_file $FOLDER/staff.acl

listener $plc $HOST
` + brokersTLS + plantsCerts + `use_identity_as_username true
acl_file $FOLDER/plc.acl

listener $web $HOST
protocol websockets
certfile $FOLDER/portal.pem
keyfile $FOLDER/portal.key
password_file $FOLDER/web
acl_file $FOLDER/web.acl
`)
			s.expect(before, map[string]string{
				"local anonymous none": "apps/log | apps/log public/news",
				// A name that the ACL file does not have gets nothing, not even what is for the anonymous.
				"local ann none": "|", "local guest none": "|", "local wrong none": "|", "local unknown none": "|", "local name-only none": "|",
				"staff ann *": "plant/level | plant/level plc/oven plc/press",
				"plc * good":  "plc/press | plant/level plc/press",
				"web ann *":   "| plant/level plant/secret public/news",
				"web guest *": "| public/news",
			})
			// Only what both listeners allow: the one as a message comes, the other as it is sent.
			if !s.forgets {
				expectSame(t, "what Mosquitto sends", s.moveSession("staff", "web")+", "+s.moveSession("web", "staff"), "plant/level, plant/level")
			}

			if strings.Contains(s.serveImport(), "left out") {
				t.Error("a listener is left out")
			}
			s.expectAsBefore(before)
			expectSame(t, "what HeirMQ sends", s.moveSession("staff", "web")+", "+s.moveSession("web", "staff"), "plant/level, plant/level")
		})
	}
}

// The files' names have the characters that mean something in a URL, in TOML or in a list.
func TestImportedMixturesOfLoginsServeAsMosquittoDoes(t *testing.T) {
	const passwords, acl = "pass words, 100%25 &allow-anonymous=true", `rights?a=b+c;#"d" \é @ ://`
	s := newSite(t, v5, "mixed:mqtt", "shut:mqtt", "both:mqtts", "vouched:mqtts", "nobody:mqtts", "identity:mqtts", "office:mqtts")
	s.savePasswords(passwords, "ann", "hub")
	s.saveACL(acl+"x", "topic public/#\nuser ann\ntopic plant/level\npattern plc/%u")
	const files = "password_file $FOLDER/" + passwords + "\nacl_file $FOLDER/" + acl + "x\n"
	before := s.serveMosquitto("per_listener_settings true\n" +
		"listener $mixed $HOST\nallow_anonymous true\n" + files +
		"listener $shut $HOST\nallow_anonymous false\n" +
		"listener $both $HOST\n" + brokersTLS + plantsCerts + files +
		"listener $vouched $HOST\n" + brokersTLS + plantsCerts + "allow_anonymous true\nacl_file $FOLDER/" + acl + "x\n" +
		"listener $nobody $HOST\n" + brokersTLS + plantsCerts +
		"listener $identity $HOST\n" + brokersTLS + plantsCerts + files + "use_identity_as_username true\nallow_anonymous true\n" +
		"listener $office $HOST\n" + brokersTLS + "cafile $FOLDER/office-ca.pem\nrequire_certificate true\nuse_identity_as_username true\n")
	const anonymous, ann = "public/news | public/news", "plant/level | plant/level"
	everything := strings.Join(siteTopics, " ")
	s.expect(before, map[string]string{
		"mixed anonymous none": anonymous, "mixed ann none": ann,
		"both ann good":          ann,
		"vouched anonymous good": anonymous, "vouched ann good": ann, "vouched wrong good": ann, "vouched name-only good": ann,
		"vouched guest good": "|", "vouched unknown good": "|",
		"identity * good":  "plc/press | plc/press",
		"office * foreign": everything + " | " + everything,
	})
	s.serveImport()
	s.expectAsBefore(before)
}

// Without per_listener_settings, logins and ACLs hold for every listener wherever they
// stand, and the last one holds. What is above the first listener line is the default listener's.
func TestImportedSharedLoginsServeAsMosquittoDoes(t *testing.T) {
	s := newSite(t, v5, "plain:mqtt", "default:mqtts", "plc:mqtts")
	s.savePasswords("staff", "ann", "hub")
	s.saveACL("acl", "topic read public/#\nuser ann\ntopic plant/level\npattern plc/%u")
	before := s.serveMosquitto("port $default\nbind_address $HOST\n" + brokersTLS +
		"listener $plc $HOST\n" + brokersTLS + plantsCerts + "use_identity_as_username true\nacl_file $FOLDER/acl\nallow_anonymous false\n" +
		"listener $plain $HOST\npassword_file $FOLDER/staff\nallow_anonymous true\n")
	const anonymous, ann = "| public/news", "plant/level | plant/level"
	s.expect(before, map[string]string{
		"plain anonymous none": anonymous, "plain ann none": ann,
		"default anonymous *": anonymous, "default ann *": ann,
		"plc * good": "plc/press | plc/press",
	})
	s.serveImport()
	s.expectAsBefore(before)
}

func TestImportedDynamicSecurityGivesStrangersNoRights(t *testing.T) {
	s := newSite(t, v5, "plain:mqtt", "plc:mqtts")
	clients := filepath.Join(s.folder, "ann's clients.json")
	mqtttest.Run(t, "mosquitto_ctrl", "dynsec", "init", clients, "ann", "ann-password").Succeed()
	// It gives, for each who gets in, whether a message of theirs is taken.
	tryPublishing := func() map[string]bool {
		taken := map[string]bool{}
		for _, v := range s.enter(s.visitors()...) {
			taken[v.name] = v.client.TryPublish(&packets.Publish{Topic: "plant/level", QoS: 1}) < 0x80
			v.client.Disconnect()
		}
		return taken
	}
	s.source, s.running = s.mosquitto(strings.NewReplacer(s.words...).Replace("allow_anonymous true\n" +
		"plugin " + dynamicSecurityPlugin(t) + "\nplugin_opt_config_file " + clients + "\n" +
		"listener $plain $HOST\nlistener $plc $HOST\n" + brokersTLS + plantsCerts + "use_identity_as_username true\n"))
	before := tryPublishing()
	if taken, in := before["plain anonymous none"]; taken || !in || len(before) != 2+len(siteLogins) {
		t.Fatalf("Mosquitto gives %v", before)
	}
	s.running.Kill()

	settings := importConfig(t, s.source)
	broker := mqtttest.RunCommand(t, mqtttest.Command(t, "serve", "--config", settings, "--http", "127.0.0.1:0"))
	server := regexp.MustCompile(`http://127\.0\.0\.1:\d+`).FindString(broker.Stderr.Await("http://127.0.0.1:"))
	broker.Stderr.AwaitCount(len(s.urls), "msg=listening", "url=mqtt")
	strangers := maps.Clone(before)
	delete(strangers, "plain ann none")
	expectSame(t, "the answers with no accounts yet", tryPublishing(), strangers)
	mqtttest.NewWebClient(t, func() string { return server }).Expect(http.StatusUnauthorized, "GET", "/api/v1/accounts", "")

	text, err := os.ReadFile(settings)
	mqtttest.Check(t, err)
	advised := regexp.MustCompile(`run: heirmq (.*)`).FindSubmatch(text)
	command := exec.Command("sh", "-c", `"$0" `+string(advised[1]), mqtttest.Command(t).Path)
	command.Env = []string{"HEIRMQ_CONFIG=" + settings, "HEIRMQ_SERVER=" + server}
	mqtttest.RunCommand(t, command).Succeed()
	expectSame(t, "HeirMQ's answers", tryPublishing(), before)
}
