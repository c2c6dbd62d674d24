package mosquitto

import (
	"crypto/tls"
	"fmt"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/access/tlsconfig"
)

// carryTLS carries the options of TLS that do not say who gets in.
func (t *translation) carryTLS(kept []listener) {
	var secure []listener
	for _, l := range kept {
		if l.access.cert != "" {
			secure = append(secure, l)
			t.noteTLS(l)
		}
	}
	t.carryCiphers(secure)
}

func (t *translation) noteTLS(l listener) {
	if o := l.options["cafile"]; o.given() {
		t.note(Changed, o, "Mosquitto completes its own chain from this file; HeirMQ sends only what is in tls-cert, "+
			"so any intermediate certificates must be there, as in a fullchain.pem")
	}
	if o := l.options["crlfile"]; o.given() && l.access.crl == "" {
		t.note(Omitted, o, "it does nothing without require_certificate, in Mosquitto too")
	}
	if l.webSocket() && l.access.clientCA != "" {
		t.note(Changed, l.options["require_certificate"], "a certificate alone does not let in a page from another host than the broker's")
	}
	switch o := l.options["tls_version"]; o.word() {
	case "", "tlsv1.2":
	case "tlsv1", "tlsv1.1":
		t.note(Changed, o, "a client needs TLS 1.2 or 1.3")
	default:
		t.note(Looser, o, "TLS 1.2 is accepted too")
	}
}

// carryCiphers gives all listeners the suites of each, so that no device is locked out.
func (t *translation) carryCiphers(secure []listener) {
	var all []string
	chosen, counts := false, make([]int, len(secure))
	for i, l := range secure {
		o := l.options["ciphers"]
		names, unsupported := tlsconfig.OpenSSLCiphers(o.value)
		switch {
		case !o.given():
			t.note(Changed, option{name: "ciphers"}, "Mosquitto also takes old suites, such as AES128-SHA256; if a device needs one, name it in tls-ciphers")
		case len(names) == 0:
			t.note(Looser, o, "HeirMQ has none of these suites, so its usual ones apply, and a client that has only these cannot connect")
		case len(unsupported) > 0:
			t.note(Changed, o, fmt.Sprintf("HeirMQ does not have %.200q; tls-ciphers lists the rest", strings.Join(unsupported, ":")))
		default:
			t.note(Changed, o, "tls-ciphers lists those of them that HeirMQ has, and it chooses among them in its own order")
		}
		if chosen = chosen || len(names) > 0; len(names) == 0 {
			names = usualCiphers()
		}
		for _, name := range names {
			if !slices.Contains(all, name) {
				all = append(all, name)
			}
		}
		counts[i] = len(names)
	}
	if !chosen {
		return
	}
	t.setList("tls-ciphers", all)
	for i, l := range secure {
		if o := l.options["ciphers"]; o.given() && counts[i] < len(all) {
			t.note(Looser, o, "all listeners share tls-ciphers, so "+l.url+" takes the suites of the others too")
		}
	}
}

func usualCiphers() (names []string) {
	for _, suite := range tls.CipherSuites() {
		if slices.Contains(suite.SupportedVersions, tls.VersionTLS12) {
			names = append(names, suite.Name)
		}
	}
	return names
}
