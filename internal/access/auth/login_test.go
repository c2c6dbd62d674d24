package auth

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"net/netip"
	"reflect"
	"testing"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

func TestWithNoMethodAnyNameIsTakenWhereAnonymousClientsAre(t *testing.T) {
	placeholder := password("admin", "placeholder")
	expectUser(t, load(t, Settings{AllowAnonymous: true}), placeholder, "admin")

	closed := load(t, Settings{})
	expectRefusal(t, closed, placeholder, packet.NotAuthorized)
	expectRefusal(t, closed, Credentials{}, packet.NotAuthorized)
	placeholder.Local = true
	expectUser(t, closed, placeholder, "admin")
	expectUser(t, closed, Credentials{Channel: Channel{Local: true}}, "")
}

func TestAnyMethodEndsAnonymousLoopbackAndUnprovenNames(t *testing.T) {
	for name, method := range map[string]struct {
		settings Settings
		stranger packet.Reason
	}{
		"passwords":    {Settings{PasswordFile: passwordsOf(t, "ann")}, packet.BadUserNameOrPassword},
		"empty file":   {Settings{PasswordFile: writeFile(t, "")}, packet.BadUserNameOrPassword},
		"JWT":          {Settings{JWTKeyFile: writeFile(t, hmacSecret)}, packet.BadUserNameOrPassword},
		"hook":         {Settings{LoginHookURL: startService(t, always(200, no)).URL}, packet.BadUserNameOrPassword},
		"certificates": {Settings{CertificateLogin: true}, packet.NotAuthorized},
	} {
		t.Run(name, func(t *testing.T) {
			policy := load(t, method.settings)
			expectRefusal(t, policy, Credentials{Channel: Channel{Local: true}}, packet.NotAuthorized)
			expectRefusal(t, policy, password("", ""), packet.NotAuthorized)

			method.settings.AllowAnonymous = true
			policy = load(t, method.settings)
			expectUser(t, policy, Credentials{}, "")
			expectUser(t, policy, password("", ""), "")
			expectRefusal(t, policy, password("stranger", "guess"), method.stranger)
			expectRefusal(t, policy, Credentials{Username: "ann", HasUsername: true}, method.stranger)
		})
	}
}

func TestCertificateLogin(t *testing.T) {
	certificate := &x509.Certificate{Subject: pkix.Name{
		CommonName: "pump-7", Organization: []string{"Acme"}, OrganizationalUnit: []string{"north", "east"},
		Locality: []string{"Tromsø"}, Province: []string{"Troms"}, Country: []string{"NO"},
	}}
	attributes := map[string][]string{
		"cert:CN": {"pump-7"}, "cert:O": {"Acme"}, "cert:OU": {"north", "east"},
		"cert:L": {"Tromsø"}, "cert:ST": {"Troms"}, "cert:C": {"NO"},
	}
	passwords := passwordsOf(t, "ann")
	policy := load(t, Settings{CertificateLogin: true, PasswordFile: passwords})

	c := password("ann", "guess")
	c.Chain = []*x509.Certificate{certificate}
	if got := expectUser(t, policy, c, "pump-7"); !reflect.DeepEqual(got.Attributes, attributes) {
		t.Errorf("attributes %v", got.Attributes)
	}
	if got := expectUser(t, policy, password("ann", "ann-secret"), "ann"); got.Attributes != nil || !got.Expires.IsZero() {
		t.Errorf("a password gave %+v", got)
	}
	for _, name := range []string{"", "ann\x00.example", "a\nb", "\xff"} {
		unnamed := &x509.Certificate{Subject: pkix.Name{CommonName: name}}
		expectRefusal(t, policy, Credentials{Channel: Channel{Chain: []*x509.Certificate{unnamed}}}, packet.NotAuthorized)
	}

	// Without the setting a certificate describes a client, but does not log it in.
	policy = load(t, Settings{PasswordFile: passwords})
	expectRefusal(t, policy, c, packet.BadUserNameOrPassword)
	c.Password = []byte("ann-secret")
	if got := expectUser(t, policy, c, "ann"); !reflect.DeepEqual(got.Attributes, attributes) {
		t.Errorf("attributes %v", got.Attributes)
	}
}

func TestTheFirstMethodThatKnowsTheClientDecides(t *testing.T) {
	passwords := passwordsOf(t, "ann")
	check(t, SetPassword(passwords, "dots", []byte("not.a.token")))
	hook := startService(t, always(200, yes))
	policy := load(t, Settings{PasswordFile: passwords, JWTKeyFile: writeFile(t, hmacSecret), LoginHookURL: hook.URL})

	expectUser(t, policy, password("ann", "ann-secret"), "ann")
	expectUser(t, policy, password("dots", "not.a.token"), "dots")
	expectUser(t, policy, password("ann", sign("HS256", []byte(hmacSecret), "", claimsOf("bob"))), "bob")
	expectRefusal(t, policy, password("ann", "guess"), packet.BadUserNameOrPassword)
	expectRefusal(t, policy, password("eve", sign("HS256", []byte("other"), "", claimsOf("eve"))), packet.BadUserNameOrPassword)
	if asked := hook.requests.Load(); asked != 0 {
		t.Errorf("the hook was asked %d times about clients that are not its to judge", asked)
	}
	expectUser(t, policy, password("carl", "anything"), "carl")
}

func TestLoginNeitherHashesInlineNorKeepsTheCallersPassword(t *testing.T) {
	policy := load(t, Settings{PasswordFile: passwordsOf(t, "ann")})
	release := occupy(t, policy.hashing)
	c := password("ann", "ann-secret")
	result := startLogin(policy, c)
	if len(result) != 0 {
		t.Fatal("answered while every worker was busy")
	}
	clear(c.Password)
	release()
	if got := receive(t, result); got.User != "ann" {
		t.Errorf("got %+v", got)
	}
}

func TestAFloodIsRefusedAndLeavesRoomForOthers(t *testing.T) {
	for name, addresses := range map[string][]string{
		"IPv4, also mapped": {"192.0.2.1", "::ffff:192.0.2.1"},
		"one IPv6 network":  {"2001:db8::1", "2001:db8::2"},
	} {
		t.Run(name, func(t *testing.T) {
			policy := load(t, Settings{PasswordFile: passwordsOf(t, "ann")})
			release := occupy(t, policy.hashing)

			var waiting []<-chan outcome
			bad := password("ann", "guess")
			for i := range queuePlaces {
				bad.Address = netip.MustParseAddr(addresses[i%2])
				if result := startLogin(policy, bad); len(result) == 0 {
					waiting = append(waiting, result)
				} else if got := <-result; got.Reason != packet.ServerBusy {
					t.Fatalf("refused with %v", got.Reason)
				}
			}
			if len(waiting) != queuePlaces/2 {
				t.Errorf("the flood holds %d places of %d", len(waiting), queuePlaces)
			}

			good := password("ann", "ann-secret")
			good.Address = netip.MustParseAddr("192.0.2.2")
			result := startLogin(policy, good)
			release()
			if got := receive(t, result); got.User != "ann" {
				t.Errorf("the other address got %+v", got)
			}

			policy.Close()
			for _, result := range waiting {
				if len(result) != 1 || (<-result).Reason == packet.Success {
					t.Fatal("Close returned before a pending login was refused")
				}
			}
			expectRefusal(t, policy, good, packet.ServerUnavailable)
		})
	}
}
