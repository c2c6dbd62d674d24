package mosquitto

import "cmp"

// An access says who gets in through a listener, and to which topics. Mosquitto
// may have one for each listener; HeirMQ has one for all.
type access struct {
	passwords, acl string
	anonymous      bool
	cert, key      string
	clientCA, crl  string
	byCertificate  bool
}

func accessOf(options section, anonymous bool) access {
	if allow := cmp.Or(options["listener_allow_anonymous"], options["allow_anonymous"]); allow.given() {
		anonymous = allow.isOn()
	}
	a := access{
		passwords: options["password_file"].value, acl: options["acl_file"].value, anonymous: anonymous,
		cert: options["certfile"].value, key: options["keyfile"].value, byCertificate: options["use_identity_as_username"].isOn(),
	}
	// A cafile alone asks nothing of clients, but tls-client-ca does.
	if options["require_certificate"].isOn() {
		a.clientCA, a.crl = options["cafile"].value, options["crlfile"].value
	}
	// Every client of such a listener is its certificate's user, so it neither
	// needs a password nor minds anonymous clients on the other listeners.
	if a.byCertificate {
		a.passwords, a.anonymous = "", true
	}
	return a
}

// join returns an access that allows nothing which a or b forbids. If there is
// none that would let their clients in, conflict names the option at fault.
func (a access) join(b access) (joined access, conflict string) {
	differ := func(x, y string) bool { return x != "" && y != "" && x != y }
	switch {
	case differ(a.passwords, b.passwords):
		return a, "password_file"
	case differ(a.acl, b.acl):
		return a, "acl_file"
	case differ(a.clientCA, b.clientCA):
		return a, "cafile"
	case differ(a.crl, b.crl):
		return a, "crlfile"
	case a.cert != "" && b.cert != "" && a.byCertificate != b.byCertificate:
		return a, "use_identity_as_username"
	}
	return access{
		passwords: cmp.Or(a.passwords, b.passwords), acl: cmp.Or(a.acl, b.acl), anonymous: a.anonymous && b.anonymous,
		cert: cmp.Or(a.cert, b.cert), key: cmp.Or(a.key, b.key), clientCA: cmp.Or(a.clientCA, b.clientCA),
		crl: cmp.Or(a.crl, b.crl), byCertificate: a.byCertificate || b.byCertificate,
	}, ""
}

// addedTo lists what a asks of a listener's clients that its own access did not.
func (a access) addedTo(own access) (added []string) {
	add := func(holds bool, what string) {
		if holds {
			added = append(added, what)
		}
	}
	secure, byName := own.cert != "", !own.byCertificate
	add(byName && own.anonymous && !a.anonymous, "refuses anonymous clients")
	add(byName && own.passwords != a.passwords, "checks passwords in "+a.passwords)
	add(byName && a.byCertificate && a.passwords == "", "refuses clients that give a user name")
	add(own.acl != a.acl, "applies "+a.acl)
	add(secure && own.cert != a.cert, "shows the certificate "+a.cert)
	add(secure && own.clientCA != a.clientCA, "requires a client certificate")
	add(secure && own.crl != a.crl, "refuses the certificates in "+a.crl)
	return added
}

func (a access) checksLogins() bool { return a.passwords != "" || a.byCertificate }

// carryAccess sets a. If all clients are local, they need no allow-anonymous until
// there is a login, and it would open a listener that is added later.
func (t *translation) carryAccess(a access, allLocal bool) {
	if a.anonymous && (!allLocal || a.checksLogins()) {
		t.settings = append(t.settings, setting{"allow-anonymous", "true"})
	}
	t.setText("password-file", a.passwords)
	t.setText("acl-file", a.acl)
	t.setText("tls-cert", a.cert)
	t.setText("tls-key", a.key)
	t.setText("tls-client-ca", a.clientCA)
	t.setText("tls-crl", a.crl)
	if a.byCertificate {
		t.settings = append(t.settings, setting{"certificate-login", "true"})
	}
}

// noteUncheckedNames leaves trust-user-names to the operator, who may never have
// known that the ACL file keeps nobody out.
func (t *translation) noteUncheckedNames(kept []listener, shared access) {
	for _, l := range kept {
		if l.access.acl != "" && !shared.checksLogins() {
			t.note(Changed, l.options["acl_file"], "with no password_file, Mosquitto lets anybody claim any user name; if this file has user lines or %u, "+
				"HeirMQ starts only once you add a password-file, or trust-user-names = true to go on as before")
		}
	}
}
