package config

import (
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func TestOptionsHoldForTheirListenerAlone(t *testing.T) {
	all := mustLoad(t, nil, "--password-file=users", "--acl-file=acl", "--refuse-unreadable-filters", "--jwt-key-file=key",
		"--tls-cert=c", "--tls-key=k", "--tls-crl=crl", "--hook-timeout=1s",
		"--listen=mqtt://localhost?password-file=&acl-file=&jwt-key-file=&hook-timeout=",
		"--listen=mqtts://:8883",
		"--listen=mqtts://:8884?tls-client-ca=plc.pem&jwks-url=https://me:pw@id/keys?a=1%26b=2&tls-ciphers=ECDHE+AESGCM&tls-ciphers=AES128-SHA",
	).Effective()
	global, local, plain, plc := all[0].Config, all[1].Config, all[2].Config, all[3].Config
	if wantConfig(t, plain, global); global.PasswordFile != "users" || global.TLSClientCA != "" || global.TLSCRL != "" {
		t.Errorf("the global settings are %+v", global)
	}
	if local.hasLoginMethod() || local.ACLFile != "" || local.RefuseUnreadableFilters || local.Hooks.Timeout != Default().Hooks.Timeout {
		t.Errorf("empty options left %+v", local)
	}
	if plc.TLSClientCA != "plc.pem" || plc.TLSCRL != "crl" || plc.JWT.KeyFile != "" || plc.JWT.JWKSURL != "https://me:pw@id/keys?a=1&b=2" ||
		!slices.Equal(plc.TLSCiphers, []string{"ECDHE+AESGCM", "AES128-SHA"}) {
		t.Errorf("the options gave %+v", plc)
	}
}

func TestAnyPathSurvivesAsAnOption(t *testing.T) {
	for _, path := range []string{"a b", "a+b", "R&D", "100%", "%41", "a,b", `C:\acl`, "a?acl-file=b", "a,mqtt://b", "a#b@c=d", "größe"} {
		l := Listener{Scheme: "ws", Address: "localhost:80", Path: "/a b", Options: []Option{{"acl-file", path}}}
		if again, err := ParseListener(l.URL()); err != nil || !reflect.DeepEqual(again, l) {
			t.Errorf("%s came back as %#v, %v", l.URL(), again, err)
		}
		all := mustLoad(t, []string{"HEIRMQ_LISTEN=" + l.URL() + ",mqtt://localhost"}).Effective()
		if len(all) != 3 || all[1].Config.ACLFile != path {
			t.Errorf("%q came through a variable as %q", path, all[1].Config.ACLFile)
		}
	}
	all := mustLoad(t, []string{`HEIRMQ_LISTEN=mqtt://localhost?acl-file=my files\a+b,c#1, ws://localhost`}).Effective()
	if len(all) != 3 || all[1].Config.ACLFile != `my files\a+b,c#1` {
		t.Errorf("a path as typed became %q", all[1].Config.ACLFile)
	}
}

func TestOptionsPathsAreBesideTheFile(t *testing.T) {
	path := save(t, `listen = ["mqtt://localhost?acl-file=R%26D/acl&password-file=&jwt-key-file=k&jwt-issuer=me"]`)
	got := mustLoad(t, nil, "--config", path).Effective()[1].Config
	if got.ACLFile != filepath.Join(filepath.Dir(path), "R&D", "acl") || got.PasswordFile != "" || got.JWT.Issuer != "me" {
		t.Errorf("got %+v", got)
	}
}

func TestWrongOptionsNameTheirCauseAndNoSecret(t *testing.T) {
	for text, want := range map[string]string{
		"mqtt://localhost?pasword_file=a":                       `did you mean "password-file"`,
		"mqtt://localhost?max-connections=1":                    "holds for the whole broker",
		"mqtt://localhost?acl-file=a&acl-file=b":                "given twice",
		"mqtt://localhost?allow-anonymous":                      "needs = and a value",
		"mqtt://localhost?allow-anonymous=yes":                  "not true or false",
		"mqtt://localhost?acl-file=100%":                        "write %25",
		"mqtt://localhost?acl-file=R&D/acl":                     "write %26",
		"mqtt://localhost?acl-file=~/acl":                       "only a shell expands",
		"mqtt://localhost?acl-file=a,ws://localhost":            "each listener separately",
		"mqtt://localhost?acl-hook-url=http://a?b=1&secret":     "write %26",
		"mqtt://localhost?acl-hook-url=http://secret?acl-file=": "put & before acl-file",
		"mqtt://localhost?acl-hook-url=secret":                  "not a URL",
		"mqtt://localhost&acl-hook-url=http://secret":           "options follow",
		"mqtt://:1883?acl-hook-url=http://secret":               `"mqtt://:1883" can be reached`,
		"mqtt://localhost?tls-client-ca=a":                      "use mqtts or wss",
		"mqtts://localhost?acl-hook-url=http://secret":          "needs a certificate",
		"mqtts://localhost?tls-cert=c":                          `"mqtts://localhost:8883": tls-cert and tls-key go together`,

		"mqtts://localhost?tls-cert=c&tls-key=k&tls-client-optional=true":             "needs tls-client-ca",
		"mqtts://:8883?tls-cert=c&tls-key=k&tls-client-ca=a&tls-client-optional=true": "has no login",
	} {
		_, err := loaderWith(t, "--listen", text).Load(nil)
		if wantError(t, err, want); err != nil && strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: %v", text, err)
		}
	}
	_, err := loaderWith(t, "--password-file=p", "--listen=mqtt://:1883?password-file=").Load(nil)
	wantError(t, err, "has no login")
}

func TestListenersCompleteGlobalSettings(t *testing.T) {
	c := mustLoad(t, nil, "--certificate-login", "--tls-crl=crl", "--jwt-issuer=me", "--tags-from=a=cert:OU", "--tags-from=b=jwt:b",
		"--listen=mqtts://:8884?tls-cert=c&tls-key=k&tls-client-ca=a", "--listen=mqtt://:1883?jwt-key-file=k")
	if doubts := c.Doubts(); len(doubts) > 0 {
		t.Error(doubts)
	}
}

func TestAReloadKeepsPlacesAndTakesOptions(t *testing.T) {
	running := Config{Listen: []string{"mqtt://a:1?acl-file=1", "mqtt://a:2?acl-file=2"}}
	for _, test := range []struct {
		given, want string
		same        bool
	}{
		{"mqtt://a:2 MQTT://a:1/?acl-file=3", "mqtt://a:1?acl-file=3 mqtt://a:2", true},
		{"mqtt://a:2?acl-file=3 mqtt://a:3", "mqtt://a:1?acl-file=1 mqtt://a:2?acl-file=3", false},
		{"mqtt://a:1?proxy-protocol=true mqtt://a:2", "mqtt://a:1 mqtt://a:2", false},
	} {
		next := Config{Listen: strings.Fields(test.given)}
		if got, same, err := next.KeepPlaces(&running); err != nil || same != test.same || strings.Join(got, " ") != test.want {
			t.Errorf("%s: got %q, %t, %v", test.given, got, same, err)
		}
	}
}
