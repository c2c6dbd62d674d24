package mosquitto

import "cmp"

// An access says who gets in through a listener, and to which topics.
type access struct {
	anonymous, trustNames bool
	logins
	acl string
	ownCertificate
	ciphers string
	clientCertificates
}

// logins are the methods by which a client proves the name that it gives.
type logins struct {
	passwords string
	accounts  bool
}

type ownCertificate struct{ cert, key string }

type clientCertificates struct {
	clientCA, crl string
	byCertificate bool
}

func accessOf(options section, anonymous bool) access {
	if allow := anonymousOption(options); allow.given() {
		anonymous = allow.isOn()
	}
	a := access{anonymous: anonymous, acl: options["acl_file"].value}
	a.passwords, a.byCertificate = options["password_file"].value, options["use_identity_as_username"].isOn()
	a.cert, a.key = options["certfile"].value, options["keyfile"].value
	if a.secure() {
		a.ciphers = ciphersOf(options["ciphers"])
	}
	// A cafile alone asks nothing of clients, but tls-client-ca does.
	if options["require_certificate"].isOn() {
		a.clientCA, a.crl = options["cafile"].value, options["crlfile"].value
	}
	// Every client of such a listener is its certificate's user, whatever it says.
	if a.byCertificate {
		a.passwords, a.anonymous = "", false
	}
	return a
}

func anonymousOption(options section) option {
	return cmp.Or(options["listener_allow_anonymous"], options["allow_anonymous"])
}

func (a access) secure() bool { return a.cert != "" }

func (a access) checksLogins() bool { return a.logins != logins{} || a.byCertificate }

// settleNames decides whether l goes on taking a client's word for its user name. It does
// where only this machine or the holder of a certificate gets in. Elsewhere that is left to
// the operator, who may never have known that the ACL file keeps nobody out.
func (t *translation) settleNames(l *listener) {
	if l.access.acl == "" || l.access.checksLogins() {
		return
	}
	claim := "with no password_file, Mosquitto lets a client of " + l.url + " claim any user name"
	// A WebSocket client on loopback may be a page from anywhere, or come through a proxy.
	if l.access.trustNames = l.place.Loopback() && !l.webSocket() || l.access.clientCA != ""; l.access.trustNames {
		t.note(Changed, l.options["acl_file"], claim+", and so have that user's rights; trust-user-names on that listener keeps it so")
	} else {
		t.note(Changed, l.options["acl_file"], claim+"; here each has the rights of the anonymous, and a file with user lines or %u "+
			"that no other listener uses stops the start; give that listener a password-file, or trust-user-names=true to go on as before")
	}
}

// noteReach tells of a login or an ACL that stands under one listener, but holds for all.
func (t *translation) noteReach(o option) {
	if !t.perListener() && len(t.listeners) > 1 && o.given() && t.listeners[0]["listener"].order < o.order {
		t.note(Changed, o, "per_listener_settings is off, so it holds for every listener and not only for the one above it, as in Mosquitto")
	}
}
