package mosquitto

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/config"
)

// terms are those on which a client gets in and has rights, in Mosquitto's words.
type terms struct {
	passwords, acl, authority string
	byCertificate             bool
}

func termsOf(c config.Config, secure bool) terms {
	if !secure {
		return terms{passwords: c.PasswordFile, acl: c.ACLFile}
	}
	return terms{c.PasswordFile, c.ACLFile, c.TLSClientCA, c.CertificateLogin}
}

// Of every pair of listeners, each keeps just what it had. The global settings, which a later
// listener gets, either have no way in or are those of one of the two.
func TestEachListenerKeepsItsOwnAccess(t *testing.T) {
	const secure, certified = "certfile /c\nkeyfile /k\n", "certfile /c\nkeyfile /k\nrequire_certificate true\n"
	var kinds []string
	for _, transport := range []string{"", secure, "certfile /c2\nkeyfile /k\nciphers HIGH\n", certified + "cafile /ca1\ncrlfile /crl\n",
		certified + "cafile /ca2\nuse_identity_as_username true\n", certified + "cafile /ca2\n"} {
		for _, login := range []string{"", "allow_anonymous true\n", "password_file /p1\nacl_file /a1\n", "password_file /p1\n",
			"password_file /p2\nallow_anonymous true\n", "allow_anonymous true\nacl_file /a1\n"} {
			kinds = append(kinds, transport+login)
		}
	}
	t.Chdir(t.TempDir())
	for i, first := range kinds {
		for _, second := range kinds[i:] {
			text := "per_listener_settings true\nlistener 1001 127.0.0.1\n" + first + "listener 1002\n" + second
			save(t, "mosquitto.conf", text)
			result, err := Import("mosquitto.conf")
			if err != nil {
				t.Fatal(err)
			}
			if fault := faultOf(map[string]string{"127.0.0.1:1001": first, ":1002": second}, load(t, result)); fault != "" {
				t.Fatalf("%s, from\n%s\nto\n%s", fault, text, result.TOML())
			}
		}
	}
}

var optionLine = regexp.MustCompile(`(?m)^(\w+) (.*)$`)

func faultOf(listeners map[string]string, got config.Config) string {
	var before []terms
	all := got.Effective()
	for address, options := range listeners {
		own := map[string]string{}
		for _, line := range optionLine.FindAllStringSubmatch(options, -1) {
			own[line[1]] = line[2]
		}
		want, anonymous := terms{own["password_file"], own["acl_file"], own["cafile"], own["use_identity_as_username"] != ""}, own["allow_anonymous"] != ""
		if want.byCertificate {
			want.passwords, anonymous = "", false
		}
		at := slices.IndexFunc(all, func(e config.Effective) bool { return e.Listener.Address == address })
		if admits := anonymous || want.passwords != "" || want.byCertificate; admits != (at >= 0) {
			return address + " is open where it was shut, or shut where it was open"
		} else if !admits {
			continue
		}
		c, secure := all[at].Config, all[at].Listener.Secure()
		switch before = append(before, want); {
		case secure != (own["certfile"] != "") || termsOf(c, secure) != want || c.AllowAnonymous != anonymous:
			return address + " has other logins or another ACL"
		case secure && (c.TLSCert != own["certfile"] || c.TLSKey != own["keyfile"] || c.TLSCRL != own["crlfile"] || strings.Join(c.TLSCiphers, "") != own["ciphers"]):
			return address + " has other TLS"
		}
	}
	if global := termsOf(got, true); got.AllowAnonymous || got.TrustUserNames || global != (terms{acl: got.ACLFile}) && !slices.Contains(before, global) {
		return "the global settings are more open than any listener was"
	}
	return ""
}

func TestAListenerThatIsPutBackIsNotOpen(t *testing.T) {
	t.Chdir(t.TempDir())
	save(t, "mosquitto.conf", "per_listener_settings true\nlistener 1883\npassword_file /p\nlistener 1884\nallow_anonymous true\nacl_file /a\nmount_point guests/\n")
	result, err := Import("mosquitto.conf")
	if err != nil {
		t.Fatal(err)
	}
	result.Listen, result.leftOut = result.leftOut, nil
	if got := load(t, result).Effective()[1].Config; got.AllowAnonymous || got.PasswordFile != "/p" || got.ACLFile != "/a" {
		t.Errorf("got:\n%s", result.TOML())
	}
}
