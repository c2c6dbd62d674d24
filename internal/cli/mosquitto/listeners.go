package mosquitto

import (
	"cmp"
	"maps"
	"math"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/heirmq/heirmq/internal/config"
)

const usualPort = 1883

// A listener is one of Mosquitto's, with all that applies to it.
type listener struct {
	// start is the line that made it.
	start option
	// options are its own and the broker's.
	options section
	// place has no options yet, and url is how the notes name it.
	place config.Listener
	url   string
	// host and port are those in url; both are empty for a Unix socket.
	host, port string
	access     access
	// admitsNobody is set where Mosquitto has no login, and takes no anonymous clients.
	admitsNobody bool
	plugins      []pluginUse
}

// carryListeners sets the listeners, with their logins, ACLs and TLS. It returns those
// that it has kept.
func (t *translation) carryListeners() (kept []listener, err error) {
	listeners, err := t.findListeners()
	if err != nil {
		return nil, err
	}
	t.notePlugins(listeners)
	var open, leftOut []listener
	for _, l := range listeners {
		why, first := cmp.Or(l.obstacle(), l.accountsObstacle(kept)), slices.IndexFunc(open, l.overlaps)
		if why == "" {
			t.settleNames(&l)
			if first >= 0 && !open[first].servesFor(l) {
				why = "it would share a port with " + open[first].url + ", since a listener on every address takes both IPv4 and IPv6"
			}
		}
		switch {
		case why != "":
			t.note(Closed, l.start, l.url+" is left out: "+why)
			leftOut = append(leftOut, l)
		case first >= 0:
			t.note(Changed, l.start, open[first].url+" takes its clients, so it needs no listener of its own")
			kept = append(kept, l)
		default:
			kept, open = append(kept, l), append(open, l)
		}
	}
	global := globalAccess(kept)
	t.carryAccess(global)
	for _, l := range open {
		l.place.Options = l.access.optionsOver(global)
		t.Listen, t.ownAccess = append(t.Listen, l.place.URL()), t.ownAccess || len(l.place.Options) > 0
	}
	for _, l := range leftOut {
		// It gets no option that opens it, in case somebody puts it back without what protected it.
		l.access.anonymous, l.access.trustNames = false, false
		l.place.Options = slices.DeleteFunc(l.access.optionsOver(global), func(o config.Option) bool { return o.Value == "" || o.Value == "false" })
		t.leftOut = append(t.leftOut, l.place.URL())
	}
	for _, l := range kept {
		t.noteAddresses(l, kept)
		t.noteTLS(l)
	}
	t.carryAccounts(kept)
	for _, name := range []string{"allow_anonymous", "password_file", "acl_file"} {
		t.noteReach(t.broker[name])
	}
	t.noteDefaults(kept)
	return kept, nil
}

// noteAddresses tells where l is reached in other ways than it was.
func (t *translation) noteAddresses(l listener, kept []listener) {
	paired := slices.ContainsFunc(kept, func(other listener) bool { return other.everywhere() && other.port == l.port && other.host != l.host })
	_, notAddress := netip.ParseAddr(l.host)
	switch {
	case l.everywhere() && l.host != "" && !paired:
		t.note(Looser, l.start, l.url+" takes both IPv4 and IPv6, where Mosquitto took one; name one of the machine's addresses to prevent that")
	case l.host != "" && notAddress != nil:
		t.note(Changed, l.start, l.url+" listens on one address of that name, IPv4 if there is one, where Mosquitto took all; add a URL for each other one")
	case !l.start.given():
		t.note(Changed, l.start, "Mosquitto listens on [::1]:1883 too; add that to listen if clients use IPv6")
	}
	if o := l.options["enable_proxy_protocol"]; o.number() > 0 {
		t.note(Changed, o, "both versions of the header are accepted")
	}
}

func (t *translation) findListeners() (listeners []listener, err error) {
	for _, own := range t.listeners {
		start := own["listener"]
		// Mosquitto parts words at spaces only, so it never sees an address after a tab.
		port, rest, _ := strings.Cut(start.value, " ")
		host, _ := cutWord(strings.TrimLeft(rest, " \t"))
		if strings.Contains(port, "#") || strings.HasPrefix(host, "#") {
			host = ""
		}
		l, err := t.newListener(start, own, start.number(), host, false)
		if err != nil {
			return nil, err
		}
		if port != strconv.FormatInt(start.number(), 10) {
			t.noteReading(start, l.url)
		}
		listeners = append(listeners, l)
	}
	return t.addDefaultListener(listeners)
}

// addDefaultListener adds the listener, if any, that has no listener line. If nobody
// asked for it, it comes last, and so is the one that is left out of a conflict.
func (t *translation) addDefaultListener(others []listener) ([]listener, error) {
	port, address, opener := t.broker["port"], t.broker["bind_address"], t.opener()
	switch {
	case port.given() || address.given():
		number := int64(usualPort)
		if port.given() {
			number = port.number()
		}
		l, err := t.newListener(cmp.Or(port, address), t.fallback, number, address.word(), false)
		return slices.Insert(others, 0, l), err
	case len(others) == 0:
		// With no listener, Mosquitto takes anyone, but from this machine only. A proxy's
		// clients are from anywhere, and so are a browser's pages.
		local := t.fallback["enable_proxy_protocol"].number() <= 0 && t.fallback["protocol"].word() != "websockets"
		l, err := t.newListener(option{name: "listener"}, t.fallback, usualPort, "127.0.0.1", local)
		if l.access.anonymous && !anonymousOption(l.options).given() {
			// Without a login HeirMQ does the same unasked, and stops if the address is changed.
			if l.access.anonymous = l.access.checksLogins(); l.access.anonymous {
				t.note(Changed, option{name: "allow_anonymous"}, "with no listener it is on, even beside a password_file; "+
					"remove allow-anonymous before you change the address")
			}
		}
		if opener.given() {
			t.note(Changed, opener, "with no listener line, early releases of Mosquitto 2.0 listen on every address and later ones ignore this line; "+
				"here it holds for "+l.url)
		}
		return []listener{l}, err
	case opener.given() && !slices.ContainsFunc(others, func(l listener) bool { return l.port == strconv.Itoa(usualPort) }):
		l, err := t.newListener(opener, t.fallback, usualPort, "", false)
		t.note(Changed, opener, "no listener line is above it in its file, so Mosquitto opens its default listener for it, "+l.url+
			", and applies it to no other")
		return append(others, l), err
	}
	// Their writer most likely believes that they protect the other listeners.
	for name, o := range t.fallback {
		effect := Looser
		if name == "allow_anonymous" || asksNothing(o) {
			effect = Omitted
		}
		t.note(effect, o, stray)
	}
	return others, nil
}

const stray = "no listener line is above it in its file, so it applies to none of the listeners, in Mosquitto too"

// openers are the options for which Mosquitto opens its default listener unasked.
var openers = strings.Fields(`bind_interface cafile capath certfile keyfile ciphers ciphers_tls1.3 crlfile psk_hint psk_file require_certificate
	use_identity_as_username use_subject_as_username use_username_as_clientid max_connections max_qos mount_point protocol socket_domain password_file`)

// opener returns the first line of that kind.
func (t *translation) opener() (first option) {
	for _, name := range openers {
		if o := t.fallback[name]; o.given() && !asksNothing(o) && (!first.given() || o.order < first.order) {
			first = o
		}
	}
	return first
}

// asksNothing reports whether a listener's option has the value that it has anyway.
func asksNothing(o option) bool {
	rule := ruleOf(o.name)
	if rule.harmless != "" {
		return !rule.loses(o)
	}
	return rule.form == aSwitch && !o.isOn() || rule.form == aNumber && o.number() < 0 || o.name == "protocol" && o.word() == "mqtt"
}

func (t *translation) newListener(start option, own section, port int64, host string, anonymous bool) (listener, error) {
	options := maps.Clone(t.broker)
	maps.Copy(options, own)
	l := listener{start: start, options: options}
	l.usePlugins(t.plugins.uses)
	l.access = accessOf(options, anonymous)
	l.useAccounts()
	l.admitsNobody = !l.access.anonymous && !l.access.checksLogins()

	scheme := "mqtt"
	if l.webSocket() {
		scheme = "ws"
	}
	if l.access.secure() {
		scheme += "s"
	}
	switch {
	case port < 0 || port > math.MaxUint16 || port == 0 && start.word() != "0":
		return l, start.errorf("%.80q is not a port from 1 to 65535", start.word())
	case port == 0 && host == "":
		return l, start.errorf("port 0 needs the path of a Unix socket")
	case port == 0:
		socket := start
		socket.value = host
		if err := t.makeAbsolute(&socket); err != nil {
			return l, err
		}
		if strings.Contains(socket.value, "?") {
			return l, start.errorf("the path has a ?, which in HeirMQ starts a listener's options")
		}
		l.place = config.Listener{Scheme: "unix", Address: socket.value}
	default:
		if domain := options["socket_domain"]; domain.given() && host == "" {
			host = map[string]string{"ipv4": "0.0.0.0", "ipv6": "::"}[domain.word()]
		}
		l.host, l.port = host, strconv.FormatInt(port, 10)
		l.place = config.Listener{Scheme: scheme, Address: net.JoinHostPort(host, l.port)}
		if parsed, err := config.ParseListener(l.place.String()); err != nil || parsed.Address != l.place.Address {
			return l, start.errorf("%.80q is not an address or a host's name", host)
		}
	}
	l.place.ProxyProtocol, l.url = options["enable_proxy_protocol"].number() > 0, l.place.String()
	return l, nil
}

func (l listener) webSocket() bool { return l.options["protocol"].word() == "websockets" }

func (l listener) everywhere() bool {
	return l.port != "" && (l.host == "" || net.ParseIP(l.host).IsUnspecified())
}

// overlaps reports whether HeirMQ could not open both. Mosquitto can, where one
// is for IPv4 and the other for IPv6.
func (l listener) overlaps(other listener) bool {
	return l.port == other.port && (l.everywhere() || other.everywhere())
}

// servesFor reports whether the clients of a listener on the same port can use l instead.
func (l listener) servesFor(other listener) bool {
	return l.everywhere() && l.access == other.access && l.place.Scheme == other.place.Scheme && l.place.ProxyProtocol == other.place.ProxyProtocol
}

// obstacle says why HeirMQ cannot run the listener as safely as Mosquitto does,
// or is empty.
func (l listener) obstacle() string {
	for _, name := range slices.Sorted(maps.Keys(l.options)) {
		if o, rule := l.options[name], ruleOf(name); rule.effect == Closed && rule.loses(o) {
			return "it relies on " + name + " (" + o.place() + ")"
		}
	}
	protocol := cmp.Or(l.options["protocol"].word(), "mqtt")
	switch a := l.access; {
	case l.pluginObstacle() != "":
		return l.pluginObstacle()
	case protocol == "http_api":
		return "it serves Mosquitto's HTTP API; HeirMQ has its own, and a dashboard, at the address in http"
	case protocol != "mqtt" && protocol != "websockets":
		return "its protocol is neither mqtt nor websockets"
	case l.port == "" && (protocol != "mqtt" || a.cert != ""):
		return "a Unix socket takes neither TLS nor WebSocket"
	case (a.cert == "") != (a.key == ""):
		return "TLS needs both certfile and keyfile"
	case l.options["require_certificate"].isOn() && (a.cert == "" || a.clientCA == ""):
		return "require_certificate needs certfile, keyfile and cafile"
	case a.byCertificate && a.clientCA == "":
		return "use_identity_as_username needs require_certificate"
	case l.admitsNobody:
		return "with neither a password_file nor allow_anonymous true, Mosquitto 2 lets nobody in"
	}
	return ""
}
