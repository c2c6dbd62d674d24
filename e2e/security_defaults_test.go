package e2e

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestATokenThatIsMeantForSomethingElseIsRefused(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory, func(cfg *heirmq.Config) { cfg.JWT.KeyFile = mqtttest.WriteFile(t, "key", jwtTestSecret) })
	soon := time.Now().Add(5 * time.Second).Unix()
	for name, c := range map[string]struct {
		typ    string
		claims jwt.MapClaims
		want   byte
	}{
		"plain":            {"JWT", nil, loginAccepted},
		"an access token":  {"application/at+JWT", nil, loginAccepted},
		"no audience":      {"JWT", jwt.MapClaims{"aud": []string{}}, loginAccepted},
		"a fast clock":     {"JWT", jwt.MapClaims{"nbf": soon, "iat": soon}, loginAccepted},
		"an audience":      {"JWT", jwt.MapClaims{"aud": "payroll"}, loginWrong},
		"audiences":        {"JWT", jwt.MapClaims{"aud": []string{"", "payroll"}}, loginWrong},
		"an odd audience":  {"JWT", jwt.MapClaims{"aud": map[string]string{"service": "payroll"}}, loginWrong},
		"a logout":         {"logout+jwt", nil, loginWrong},
		"a security event": {"secevent+jwt", nil, loginWrong},
		"a proof":          {"dpop+jwt", nil, loginWrong},
		"an old logout":    {"JWT", jwt.MapClaims{"events": map[string]struct{}{"http://schemas.openid.net/event/backchannel-logout": {}}}, loginWrong},
	} {
		claims := jwt.MapClaims{"sub": "ann", "exp": time.Now().Add(time.Hour).Unix()}
		for claim, value := range c.claims {
			claims[claim] = value
		}
		token := jwt.NewWithClaims(jwt.SigningMethodHS256, claims)
		token.Header["typ"] = c.typ
		signed, err := token.SignedString([]byte(jwtTestSecret))
		mqtttest.Check(t, err)
		expectConnack(t, broker.Dial(v5), c.want, name, mqtttest.Login("", signed))
	}
	broker.Log.Await("jwt-audience is not set")
}

func TestRightsGoOnlyByNamesThatAreProved(t *testing.T) {
	t.Parallel()
	for _, rules := range []string{"topic a\nuser admin\ntopic #\n", "pattern %c\npattern %u/#\n"} {
		path := mqtttest.WriteFile(t, "acl", rules)
		if log := mqtttest.Refuse(t, "--acl-file", path); !strings.Contains(log, path+":2: ") || !strings.Contains(log, "trust-user-names") {
			t.Errorf("the refusal is %q", log)
		}
		mqtttest.Serve(t, "--durability=memory", "--acl-file", path, "--trust-user-names").Connect(v5, "c", mqtttest.Login("admin", "")).Publish("admin/a", "", 1)
	}

	told := make(chan string, 1)
	broker := mqtttest.Start(t, mqtttest.InMemory, withHooks(t, func(w http.ResponseWriter, _ *http.Request, q hookQuestion) {
		told <- q.User
		answerHook(w, true)
	}), func(cfg *heirmq.Config) { cfg.Hooks.LoginURL = "" })
	broker.Connect(v5, "c", mqtttest.Login("admin", "")).Publish("a", "", 1)
	expectSame(t, "the user whom the ACL hook is told of", <-told, "")
}

func TestACertificateWithTwoNamesIsNeither(t *testing.T) {
	t.Parallel()
	authority := mqtttest.NewAuthority(t)
	broker := mqtttest.Start(t, mqtttest.InMemory, listeningOn("mqtts://127.0.0.1:0"), demandingCertificatesOf(authority), func(cfg *heirmq.Config) {
		cfg.CertificateLogin, cfg.TagsFrom = true, map[string]string{"name": "cert:CN"}
	})
	commonName := asn1.ObjectIdentifier{2, 5, 4, 3}
	twoFaced := authority.Sign(&x509.Certificate{Subject: pkix.Name{ExtraNames: []pkix.AttributeTypeAndValue{
		{Type: commonName, Value: "pump7"}, {Type: commonName, Value: "admin"},
	}}})
	dial := func() *mqtttest.Client {
		return broker.Adopt(mqtttest.Dial(t, broker.URL(), authority.ClientTLS(twoFaced)), v5)
	}
	expectConnack(t, dial(), loginForbidden, "c")
	broker.Log.Await("more than one")

	broker.Reload(func(cfg *heirmq.Config) { cfg.CertificateLogin = false })
	dial().Connect("c")
	newAPIUser(t, &broker.Endpoints).sees("GET tags?key=name", "", `{"items":[]}`)
}

func TestTheBrokerSaysWhereItMakesANewFolder(t *testing.T) {
	t.Parallel()
	settings := mqtttest.WriteFile(t, "heirmq.toml", "listen = ['mqtt://127.0.0.1:0']\nhttp = 'off'\n")
	elsewhere, err := filepath.EvalSymlinks(t.TempDir())
	mqtttest.Check(t, err)
	start := func() *mqtttest.Log {
		command := mqtttest.Command(t, "serve", "--config", settings)
		command.Dir = elsewhere
		process := mqtttest.RunCommand(t, command)
		process.Stderr.Await("listening")
		process.Kill()
		return process.Stderr
	}
	folder := filepath.Join(elsewhere, "heirmq-data")
	log := start()
	log.Await("level=WARN", "data is not set", folder)
	log.Await("level=INFO", "making a new data folder", folder)
	expectSame(t, "the lines about a folder that exists", start().Lines("data folder"), nil)
	_, err = os.Stat(folder)
	mqtttest.Check(t, err)
}
