package mosquitto

import (
	"slices"
	"strconv"
	"strings"

	"github.com/heirmq/heirmq/internal/config"
)

// globalAccess returns what the listeners share. A listener that is added later gets it, and
// so does the web server, so it lets nobody in on easier terms than a listener did: a way in
// is global only together with the ACL that went with it, and never for the anonymous.
func globalAccess(kept []listener) (global access) {
	var all, secure, withLogins []access
	for _, l := range kept {
		if all = append(all, l.access); l.access.secure() {
			secure = append(secure, l.access)
		}
		if l.access.logins != (logins{}) {
			withLogins = append(withLogins, l.access)
		}
	}
	if global.ownCertificate = common(secure, func(a access) ownCertificate { return a.ownCertificate }); global.secure() {
		global.ciphers = common(secure, func(a access) string { return a.ciphers })
	}
	if len(all) == 0 || slices.ContainsFunc(all, func(a access) bool { return a.acl != all[0].acl }) {
		return global
	}

	global.acl = all[0].acl
	guarded := global
	guarded.logins = common(withLogins, func(a access) logins { return a.logins })
	if global.secure() {
		guarded.clientCertificates = common(all, func(a access) clientCertificates { return a.clientCertificates })
	}
	// Otherwise it would take a password alone where each listener wanted a certificate too.
	if slices.ContainsFunc(all, func(a access) bool {
		return a.logins == guarded.logins && a.clientCertificates == guarded.clientCertificates
	}) {
		return guarded
	}
	return global
}

// common returns a part of an access if all have the same one, and else its zero value.
func common[T comparable](all []access, part func(access) T) (none T) {
	if len(all) == 0 || slices.ContainsFunc(all, func(a access) bool { return part(a) != part(all[0]) }) {
		return none
	}
	return part(all[0])
}

// An accessSetting is one part of an access under HeirMQ's name. Its text is empty where it is off.
type accessSetting struct {
	name, text string
	isSwitch   bool
}

func (a access) settings() []accessSetting {
	toggle := func(name string, on bool) accessSetting {
		if on {
			return accessSetting{name, "true", true}
		}
		return accessSetting{name, "", true}
	}
	return []accessSetting{
		toggle("allow-anonymous", a.anonymous),
		toggle("certificate-login", a.byCertificate),
		toggle("accounts", a.accounts),
		{name: "password-file", text: a.passwords},
		{name: "acl-file", text: a.acl},
		toggle("trust-user-names", a.trustNames),
		{name: "tls-cert", text: a.cert},
		{name: "tls-key", text: a.key},
		{name: "tls-client-ca", text: a.clientCA},
		{name: "tls-crl", text: a.crl},
		{name: "tls-ciphers", text: a.ciphers},
	}
}

// carryAccess sets the global settings.
func (t *translation) carryAccess(global access) {
	for _, s := range global.settings() {
		switch {
		case s.text == "":
		case s.isSwitch:
			t.settings = append(t.settings, setting{s.name, s.text})
		case s.name == "tls-ciphers":
			t.settings = append(t.settings, setting{s.name, "[" + quote(s.text) + "]"})
		default:
			t.setText(s.name, s.text)
		}
	}
}

// optionsOver returns the listener options that turn the global settings into a.
func (a access) optionsOver(global access) (options []config.Option) {
	inherited := global.settings()
	for i, s := range a.settings() {
		// A certificate and its key are read as a pair, so they are written as one.
		paired := (s.name == "tls-cert" || s.name == "tls-key") && a.ownCertificate != global.ownCertificate
		if s.text == inherited[i].text && !paired || strings.HasPrefix(s.name, "tls-") && !a.secure() {
			continue
		}
		if s.isSwitch {
			s.text = strconv.FormatBool(s.text != "")
		}
		options = append(options, config.Option{Name: s.name, Value: s.text})
	}
	return options
}
