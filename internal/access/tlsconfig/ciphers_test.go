package tlsconfig

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestCipherStringsMeanWhatTheyDoInOpenSSL(t *testing.T) {
	lists := []string{
		"DEFAULT", "DEFAULT:!aNULL:!eNULL:!LOW:!EXPORT:!SSLv2:@STRENGTH", "HIGH:!aNULL:!MD5", "HIGH:MEDIUM:!kRSA", "ALL:!SHA1:!SHA256",
		"ECDHE+AESGCM:ECDHE+CHACHA20:DHE+AESGCM", "EECDH+aRSA+AES256 RSA+AES,-SHA;AES128-SHA", "HIGH:!AES128:AES128-SHA256", "ALL:-AES:AES256:+RSA",
		"AES128-SHA256:+AES256", "ALL:!SHA384", "DEFAULT:!ECDHE+SHA", "DEFAULT@SECLEVEL=1", "HIGH:@SECLEVEL=2", "ALL:@SECLEVEL=3", "ALL:@SECLEVEL=4", "ALL:@SECLEVEL=5",
	}
	for _, s := range suites {
		lists = append(lists, strings.Fields(s.keywords)...)
		if !s.has("3DES") {
			lists = append(lists, s.openSSL)
		}
	}
	slices.Sort(lists)
	for _, list := range slices.Compact(lists) {
		// It fails for a list that selects nothing.
		listed, err := exec.Command("openssl", "ciphers", "-s", "-tls1_2", "-stdname", list).Output()
		if err != nil && list == "DEFAULT" {
			t.Fatal(err)
		}
		var want []string
		for _, s := range suites {
			if slices.Contains(strings.Fields(string(listed)), s.name()) && !s.has("3DES") {
				want = append(want, s.name())
			}
		}
		if got, _ := OpenSSLCiphers(list); !slices.Equal(got, want) {
			t.Errorf("%s gives\n%v, and in OpenSSL\n%v", list, got, want)
		}
	}
}

func TestCiphersThatCannotBeServedAreNamed(t *testing.T) {
	names, unsupported := OpenSSLCiphers("DES-CBC3-SHA:AES256-SHA256:EDH+AESGCM:!PSK:RC4-SHA:TLS_AES_128_GCM_SHA256:TLS_RSA_WITH_AES_128_CBC_SHA")
	if want := []string{"TLS_RSA_WITH_AES_128_CBC_SHA", "TLS_RSA_WITH_3DES_EDE_CBC_SHA"}; !slices.Equal(names, want) {
		t.Errorf("got %v, want %v", names, want)
	}
	if want := []string{"AES256-SHA256", "EDH+AESGCM", "RC4-SHA", "TLS_AES_128_GCM_SHA256"}; !slices.Equal(unsupported, want) {
		t.Errorf("got %v, want %v", unsupported, want)
	}
}
