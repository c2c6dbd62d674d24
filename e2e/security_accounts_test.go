package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func takingAccounts(cfg *heirmq.Config) { cfg.Accounts = true }

// putRole takes rules such as "allow read a/#".
func (u *apiUser) putRole(name string, rules ...string) {
	u.t.Helper()
	encoded := make([]string, len(rules))
	for i, rule := range rules {
		words := strings.Fields(rule)
		encoded[i] = fmt.Sprintf(`{%q:%q,"topic":%q}`, words[0], words[1], words[2])
	}
	u.expect(http.StatusOK, "PUT roles/"+name, `{"rules":[`+strings.Join(encoded, ",")+`]}`)
}

// putAccount gives it the password that ownLogin sends.
func (u *apiUser) putAccount(name string, roles ...string) {
	u.t.Helper()
	list, _ := json.Marshal(append([]string{}, roles...))
	u.expect(http.StatusOK, "PUT accounts/"+name, fmt.Sprintf(`{"password":"%s-password","roles":%s}`, name, list))
}

func (u *apiUser) patchAnn(change string) {
	u.t.Helper()
	u.expect(http.StatusOK, "PATCH accounts/ann", change)
}

// startAccounts returns a broker in which the account root has every right.
func startAccounts(t *testing.T, tweaks ...mqtttest.Tweak) (*mqtttest.Broker, *apiUser) {
	t.Parallel()
	broker := mqtttest.Start(t, append(tweaks, takingAccounts)...)
	admin := newAPIUser(t, &broker.Endpoints)
	admin.putRole("all", "allow readwrite #", "allow readwrite $heir/#")
	admin.putAccount("root", "all")
	return broker, admin
}

func expectPublish(t *testing.T, c *mqtttest.Client, topic string, allowed bool) {
	t.Helper()
	if reason := c.TryPublish(&packets.Publish{Topic: topic, QoS: 1}); (reason < 0x80) != allowed {
		t.Errorf("%s publishes to %s, and gets 0x%02X", c.ID, topic, reason)
	}
}

func TestAnAccountMayDoOnlyWhatItsRolesAllow(t *testing.T) {
	broker, admin := startAccounts(t)
	admin.putRole("own", "allow readwrite plant/%u/#", "allow write ids/%c")
	admin.putRole("discreet", "deny read plant/+/secret")
	admin.putAccount("ann", "own", "discreet")
	admin.putAccount("idle")
	expectConnack(t, broker.Dial(v5), loginWrong, "", mqtttest.Login("ann", "guess"))
	expectConnack(t, broker.Dial(v5), loginWrong, "", ownLogin("nobody"))
	expectConnack(t, broker.Dial(v5), loginForbidden, "")

	root := broker.Connect(v5, "root", ownLogin("root"))
	ann := broker.Connect(v5, "pump", ownLogin("ann"))
	for topic, allowed := range map[string]bool{
		"plant/ann/a": true, "plant/ann/secret": true, "ids/pump": true, "plant/bob/a": false, "ids/other": false, "plant": false,
	} {
		expectPublish(t, ann, topic, allowed)
	}
	expectPublish(t, broker.Connect(v5, "pump/x", ownLogin("ann")), "ids/pump/x", false)
	idle := broker.Connect(v5, "idle", ownLogin("idle")).Subscribe(1, "#")
	expectPublish(t, idle, "plant/idle/a", false)

	ann.Subscribe(1, "#")
	for _, topic := range []string{"plant/ann/secret", "plant/bob/a", "ids/pump", "plant/ann/a"} {
		root.Publish(topic, "x", 1)
	}
	ann.Take("plant/ann/a", "x")
	ann.ExpectNothing()
	idle.ExpectNothing()
}

func TestAChangeOfRolesHoldsForConnectedClientsAndWaitingMessages(t *testing.T) {
	broker, admin := startAccounts(t)
	admin.putRole("reader", "allow read a", "allow read b")
	admin.putAccount("ann", "reader")
	root := broker.Connect(v5, "root", ownLogin("root"))
	online := broker.Connect(v5, "online", ownLogin("ann")).Subscribe(1, "#")
	broker.Connect(v5, "absent", ownLogin("ann"), mqtttest.Persistent).Subscribe(1, "#").Disconnect()
	root.Publish("a", "1", 1)
	online.Take("a", "1")
	expectPublish(t, online, "c", false)

	admin.putRole("reader", "allow read b", "allow write c")
	expectPublish(t, online, "c", true)
	root.Publish("a", "2", 1)
	root.Publish("b", "3", 1)
	online.Take("b", "3")
	broker.Connect(v5, "absent", ownLogin("ann"), mqtttest.Persistent).Take("b", "3")

	admin.patchAnn(`{"roles":[]}`)
	expectPublish(t, online, "c", false)
	root.Publish("b", "4", 1)
	online.ExpectNothing()
}

func TestASuccessorGetsWhatANewRoleLetsItRead(t *testing.T) {
	broker, admin := startAccounts(t)
	admin.putRole("spare", "allow read $heir/#")
	admin.putAccount("ann", "spare")
	spare := broker.Connect(v5, "spare", ownLogin("ann")).Subscribe(1, "$heir/offer?all&for=worker")
	dropConnection(t, broker, broker.Connect(v5, "worker", ownLogin("root")).Subscribe(1, "jobs", "$heir/successor/spare"))
	broker.Connect(v5, "root", ownLogin("root")).Publish("jobs", "1", 1)
	spare.ExpectNothing()
	admin.putRole("spare", "allow read $heir/#", "allow read jobs")
	spare.Take("jobs", "1")
}

func TestAChangeToAnAccountStopsItsLoginsEverywhere(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*apiUser){
		"deleted":         func(admin *apiUser) { admin.do("DELETE accounts/ann", "") },
		"disabled":        func(admin *apiUser) { admin.patchAnn(`{"disabled":true}`) },
		"a new password":  func(admin *apiUser) { admin.patchAnn(`{"password":"new"}`) },
		"no password":     func(admin *apiUser) { admin.patchAnn(`{"password_hash":""}`) },
		"another's alone": func(admin *apiUser) { admin.patchAnn(`{"client_id":"other"}`) },
	} {
		t.Run(name, func(t *testing.T) {
			s := startRevocation(t, takingAccounts)
			admin := newAPIUser(t, &s.Endpoints)
			admin.putRole("all", "allow readwrite #")
			admin.putAccount("ann", "all")
			admin.putAccount("bob", "all")
			ann, bob := s.subscribe(account("ann")), s.subscribe(account("bob"))
			s.WebClient().Expect(http.StatusOK, http.MethodPost, "/publish?topic=other", "x", ownBasic("ann"))

			change(admin)
			admin.putAccount("bob", "all") // with the same password
			s.expectCutOff(ann, bob)
			if answer := s.WebClient().Do(http.MethodPost, "/publish?topic=other", "x", ownBasic("ann")); answer.Status < http.StatusUnauthorized {
				t.Errorf("a login that was remembered gets %d", answer.Status)
			}
			if s.Dial(v5).TryConnect("ann0", ownLogin("ann")) == loginAccepted {
				t.Error("the old login still passes")
			}
		})
	}
}

func TestAccountsWorkBesideFiles(t *testing.T) {
	broker, admin := startAccounts(t, withPasswordFile(t, "filed", "ruled", "both", "off"), underACL(t, "pattern write file/%u\n"))
	admin.putRole("own", "allow write role/%u")
	admin.expect(http.StatusOK, "PUT accounts/ruled", `{"roles":["own"]}`)
	admin.expect(http.StatusOK, "PUT accounts/off", `{"disabled":true}`)
	admin.expect(http.StatusOK, "PUT accounts/both", `{"password":"the account's","roles":["own"]}`)
	expectConnack(t, broker.Dial(v5), loginWrong, "", ownLogin("both"))
	expectConnack(t, broker.Dial(v5), loginForbidden, "", ownLogin("off"))
	for user, login := range map[string]mqtttest.Option{"filed": ownLogin("filed"), "ruled": ownLogin("ruled"), "both": mqtttest.Login("both", "the account's")} {
		c := broker.Connect(v5, user, login)
		expectPublish(t, c, "file/"+user, user == "filed")
		expectPublish(t, c, "role/"+user, user != "filed")
	}

	// The file would let this will through.
	watcher := broker.Connect(v5, "watcher", ownLogin("root")).Subscribe(1, "#")
	will := []mqtttest.Option{ownLogin("ruled"), mqtttest.Persistent, mqtttest.Will("file/ruled", "x", 1), mqtttest.WillDelay(600)}
	dropConnection(t, broker, broker.Connect(v5, "absent", will...))
	online := broker.Connect(v5, "online", will...)
	admin.do("DELETE accounts/ruled", "")
	online.ExpectDisconnect(loginForbidden)
	broker.Connect(v5, "absent", ownLogin("ruled")) // which ends the delay
	watcher.ExpectNothing()
}

func TestMovingFromAPasswordFileToAccountsStopsNobody(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, withPasswordFile(t, "ann"))
	ann := broker.Connect(v5, "ann", ownLogin("ann")).Subscribe(1, "t")
	admin := newAPIUser(t, &broker.Endpoints)
	admin.putRole("all", "allow readwrite #")
	admin.putAccount("ann", "all")
	broker.Log.Await("let nobody in until the setting accounts is on")
	broker.Reload(takingAccounts, func(cfg *heirmq.Config) { cfg.PasswordFile = "" })
	ann.Publish("t", "still here", 0)
	ann.Take("t", "still here")

	broker.Restart()
	expectPublish(t, broker.Connect(v5, "ann", ownLogin("ann")), "t", true)
}

func TestRolesKeepToTheirShareOfMemory(t *testing.T) {
	_, admin := startAccounts(t, func(cfg *heirmq.Config) { cfg.Limits.MaxMemory = 64 * heirmq.MiB })
	rule := `{"allow":"read","topic":"` + strings.Repeat("+/", 49) + `x"}`
	heavy := `{"rules":[` + strings.Repeat(rule+",", 999) + rule + `]}`
	admin.expect(http.StatusOK, "PUT roles/first", heavy)
	admin.expect(http.StatusOK, "PUT roles/first", heavy)
	admin.refused(http.StatusConflict, "PUT roles/second", heavy, "a quarter of max-memory")
	admin.do("DELETE roles/first", "")
	admin.expect(http.StatusOK, "PUT roles/second", heavy)
}

func tourAccounts(broker *mqtttest.Broker, admin *apiUser) {
	t := admin.t
	broker.Reload(takingAccounts)
	admin.putRole("all", "allow readwrite #")
	admin.putAccount("root", "all")
	const hash = `"$7$101$YXdlcmF3ZXJhd2Vy$` + "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA" + `=="`
	admin.do("POST accounts", `{"roles":{"none":{"rules":[]}},"accounts":{"a/b":{"password_hash":`+hash+`,"roles":["none","all","none"]}}}`)
	const shown = `{"name":"a/b","roles":["all","none"],"disabled":false,"has_password":true}`
	expectSame(t, "the account", string(admin.expect(http.StatusOK, "GET accounts/a%2Fb", "")), shown+"\n")
	admin.sees("PUT accounts/a%2Fb", shown, shown)
	admin.sees("PATCH accounts/a%2Fb", `{"disabled":true}`, `{"roles":["all","none"],"disabled":true,"has_password":true}`)
	admin.sees("GET accounts?role=none", "", `{"items":[{"name":"a/b"}]}`)
	admin.sees("GET accounts?search=oo", "", `{"items":[{"name":"root"}]}`)
	admin.sees("GET roles?limit=1", "", `{"items":[{"name":"all","accounts":2}],"next":"all"}`)
	admin.refused(http.StatusConflict, "DELETE roles/none", "", "in use")

	admin.sees("PUT accounts/root", `{}`, `{"roles":[],"has_password":true}`)
	expectPublish(t, broker.Connect(v5, "root", ownLogin("root")), "t", false)

	for _, bad := range []struct{ call, body, words string }{
		{"PUT accounts/x", `{"password":""}`, "1 to 65535 bytes"},
		{"PUT accounts/x", `{"password":"p","password_hash":` + hash + `}`, "not both"},
		{"PUT accounts/x", `{"password_hash":"in the clear"}`, "not a whole"},
		{"PUT accounts/x", `{"roles":["typo"]}`, `no role "typo"`},
		{"PUT accounts/x", `{"name":"y"}`, "another name"},
		{"PUT accounts/x%20", `{}`, "end with a space"},
		{"PUT accounts/x%0Ay", `{}`, "control characters"},
		{"PUT roles/x", `{}`, "give its rules"},
		{"PUT roles/x", `{"rules":[{"topic":"a"}]}`, "either allow or deny"},
		{"PUT roles/x", `{"rules":[{"allow":"read","deny":"write","topic":"a"}]}`, "either allow or deny"},
		{"PUT roles/x", `{"rules":[{"deny":"all","topic":"a"}]}`, "read, write or readwrite"},
		{"PUT roles/x", `{"rules":[{"deny":"read","topic":"a/#/b"}]}`, "last level"},
		{"PUT roles/x", `{"rules":[{"deny":"read","topic":"secret "}]}`, "ends with a space"},
		{"POST accounts", `{"roles":{"x":{"rules":[]}},"accounts":{"x":{},"y":{"roles":["typo"]}}}`, `no role "typo"`},
	} {
		admin.refused(http.StatusBadRequest, bad.call, bad.body, bad.words)
	}
	for _, call := range []string{"GET accounts/x", "DELETE accounts/x", "GET roles/x", "DELETE roles/x"} {
		admin.refused(http.StatusNotFound, call, "", `"x"`)
	}
	admin.refused(http.StatusNotFound, "PATCH accounts/x", `{}`, `"x"`)
	admin.do("DELETE accounts/a%2Fb", "")
	admin.do("DELETE roles/none", "")
	admin.sees("GET roles/all", "", `{"accounts":0}`)
}
