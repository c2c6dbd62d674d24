package mosquitto

import (
	"fmt"
	"strings"

	"github.com/heirmq/heirmq/internal/access/tlsconfig"
)

// noteTLS tells where the listener's TLS is not as it was.
func (t *translation) noteTLS(l listener) {
	if !l.access.secure() {
		return
	}
	t.noteCiphers(l.options["ciphers"])
	if o := l.options["cafile"]; o.given() {
		t.note(Changed, o, "Mosquitto completes its own chain from this file; HeirMQ sends only what is in tls-cert, "+
			"so any intermediate certificates must be there, as in a fullchain.pem")
	}
	if o := l.options["crlfile"]; o.given() && l.access.crl == "" {
		t.note(Omitted, o, "it does nothing without require_certificate, in Mosquitto too")
	} else if o.given() && l.webSocket() {
		t.note(Changed, o, "Mosquitto 2.0 does not read it on a WebSocket listener; HeirMQ refuses those who are on it")
	} else if o.given() {
		t.note(Looser, o, "Mosquitto refuses all clients of an authority whose list is missing from this file or out of date; "+
			"HeirMQ warns, and refuses only those who are on a list")
	}
	if l.webSocket() && l.access.byCertificate {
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

func (t *translation) noteCiphers(o option) {
	switch names, unsupported := tlsconfig.OpenSSLCiphers(o.value); {
	case !o.given():
		t.note(Changed, option{name: "ciphers"}, "Mosquitto also takes old suites, such as AES128-SHA256; if a device needs one, name it in tls-ciphers")
	case len(names) == 0:
		t.note(Looser, o, "HeirMQ has none of these suites, so its usual ones apply, and a client that has only these cannot connect")
	case len(unsupported) > 0:
		t.note(Changed, o, fmt.Sprintf("HeirMQ does not have %.200q; tls-ciphers lists the rest", strings.Join(unsupported, ":")))
	default:
		t.note(Changed, o, "HeirMQ takes those of them that it has, and chooses among them in its own order")
	}
}

// ciphersOf returns the value of tls-ciphers for a ciphers line: the line's own, if HeirMQ
// knows all of it, and nothing for the usual suites.
func ciphersOf(o option) string {
	names, unsupported := tlsconfig.OpenSSLCiphers(o.value)
	if len(names) > 0 && len(unsupported) == 0 && tlsconfig.CheckCipher(o.value) == nil {
		return o.value
	}
	return strings.Join(names, ":")
}
