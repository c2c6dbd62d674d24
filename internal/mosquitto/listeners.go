package mosquitto

import (
	"cmp"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/heirmq/heirmq/internal/config"
)

// A listener is one of Mosquitto's, with all that applies to it.
type listener struct {
	// start is the line that made it.
	start option
	// options are its own and the broker's.
	options section
	url     string
	// host and port are those in url; both are empty for a Unix socket.
	host, port string
	access     access
}

// carryListeners sets the listeners, and the logins and TLS that they share. It
// returns those that it has kept.
func (t *translation) carryListeners() (kept []listener, err error) {
	listeners, err := t.findListeners()
	if err != nil {
		return nil, err
	}
	shared, exposed := access{anonymous: true}, false
	for _, l := range listeners {
		joined, conflict := shared.join(l.access)
		if conflict != "" {
			conflict = "its " + conflict + " differs from an earlier listener's, and HeirMQ has one for all"
		}
		first := slices.IndexFunc(kept, l.overlaps)
		if first >= 0 && !kept[first].servesFor(l) {
			conflict = "it would share a port with " + kept[first].url + ", since a listener on every address takes both IPv4 and IPv6"
		}
		if why := cmp.Or(l.obstacle(), conflict); why != "" {
			t.note(Closed, l.start, l.url+" is left out: "+why)
			t.leftOut = append(t.leftOut, l.url)
			continue
		}
		parsed, err := config.ParseListener(l.url)
		if err != nil {
			return nil, l.start.errorf("%w", err)
		}
		shared, exposed = joined, exposed || !parsed.Loopback()
		if kept = append(kept, l); first >= 0 {
			t.note(Changed, l.start, kept[first].url+" takes its clients, so it needs no listener of its own")
		} else {
			t.Listen = append(t.Listen, l.url)
		}
	}
	for _, l := range kept {
		paired := slices.ContainsFunc(kept, func(other listener) bool { return other.everywhere() && other.port == l.port && other.host != l.host })
		if l.everywhere() && l.host != "" && !paired {
			t.note(Looser, l.start, l.url+" takes both IPv4 and IPv6, where Mosquitto took one; name one of the machine's addresses to prevent that")
		}
		if added := shared.addedTo(l.access); len(added) > 0 {
			t.note(Changed, l.start, "all listeners share their logins and TLS, so "+l.url+" now "+strings.Join(added, ", and "))
		}
	}
	shared.anonymous = shared.anonymous && slices.ContainsFunc(kept, func(l listener) bool { return !l.access.byCertificate })
	// So that a listener which is put back later has its files, and is not open.
	if len(kept) == 0 {
		shared = listeners[0].access
		shared.anonymous = false
		if shared.cert == "" || shared.key == "" {
			shared.cert, shared.key, shared.clientCA = "", "", ""
		}
		shared.byCertificate = shared.byCertificate && shared.clientCA != ""
	}
	t.carryAccess(shared, exposed)
	return kept, nil
}

func (t *translation) findListeners() (listeners []listener, err error) {
	port, address := t.broker["port"], t.broker["bind_address"]
	switch {
	case port.given() || address.given():
		number, host := "1883", ""
		if port.given() {
			number = port.word()
		}
		if address.given() {
			host = address.word()
		}
		l, err := t.newListener(cmp.Or(port, address), t.fallback, number, host, false)
		if err != nil {
			return nil, err
		}
		listeners = append(listeners, l)
	case len(t.listeners) == 0:
		// With no listener, Mosquitto takes anyone, but from this machine only. A proxy's
		// clients are from anywhere.
		local := t.fallback["enable_proxy_protocol"].number() <= 0
		l, err := t.newListener(option{name: "listener"}, t.fallback, "1883", "127.0.0.1", local)
		if local && l.access.passwords != "" && !l.options["allow_anonymous"].given() {
			t.note(Changed, option{name: "allow_anonymous"}, "with no listener it is on, even beside a password_file; remove allow-anonymous before you add one")
		}
		return []listener{l}, err
	default:
		t.noteStrays()
	}
	for _, own := range t.listeners {
		start := own["listener"]
		number, host := start.word(), strings.TrimSpace(start.value[strings.Index(start.value, start.word())+len(start.word()):])
		if words := strings.Fields(host); number != "0" && len(words) > 0 {
			host = words[0]
		}
		if strings.HasPrefix(host, "#") {
			host = ""
		}
		l, err := t.newListener(start, own, number, host, false)
		if err != nil {
			return nil, err
		}
		listeners = append(listeners, l)
	}
	return listeners, nil
}

// noteStrays tells of the default listener's options where it has no port. Their
// writer most likely believes that they protect the other listeners.
func (t *translation) noteStrays() {
	for name, o := range t.fallback {
		effect := Looser
		if name == "allow_anonymous" || ruleOf(name).form == aNumber && o.number() < 0 {
			effect = Omitted
		}
		t.note(effect, o, "no listener line is above it in its file, so it applies to none of the listeners; "+
			"Mosquitto gives it to its default listener, which is left out")
	}
}

func (t *translation) newListener(start option, own section, port, host string, anonymous bool) (listener, error) {
	options := maps.Clone(t.broker)
	maps.Copy(options, own)
	l := listener{start: start, options: options, access: accessOf(options, anonymous)}

	scheme := "mqtt"
	if protocol := options["protocol"]; protocol.given() && protocol.word() == "websockets" {
		scheme = "ws"
	}
	if l.access.cert != "" {
		scheme += "s"
	}
	number, err := strconv.ParseUint(port, 10, 16)
	switch {
	case err != nil:
		return l, start.errorf("%.80q is not a port from 1 to 65535", port)
	case number == 0 && host == "":
		return l, start.errorf("port 0 needs the path of a Unix socket")
	case number == 0:
		socket := start
		socket.value = host
		if err := t.makeAbsolute(&socket); err != nil {
			return l, err
		}
		l.url = "unix://" + socket.value
	default:
		if domain := options["socket_domain"]; domain.given() && host == "" {
			host = map[string]string{"ipv4": "0.0.0.0", "ipv6": "::"}[domain.word()]
		}
		l.host, l.port = host, port
		l.url = scheme + "://" + net.JoinHostPort(strings.ReplaceAll(host, "%", "%25"), port)
	}
	if options["enable_proxy_protocol"].number() > 0 {
		l.url += "?proxy-protocol=true"
	}
	return l, nil
}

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
	kind := func(url string) [2]string {
		scheme, _, _ := strings.Cut(url, ":")
		_, query, _ := strings.Cut(url, "?")
		return [2]string{scheme, query}
	}
	return l.everywhere() && kind(l.url) == kind(other.url)
}

// obstacle says why HeirMQ cannot run the listener as safely as Mosquitto does,
// or is empty.
func (l listener) obstacle() string {
	for _, name := range slices.Sorted(maps.Keys(l.options)) {
		if o, rule := l.options[name], ruleOf(name); rule.effect == Closed && rule.loses(o) {
			return "it relies on " + name + " (" + o.place() + ")"
		}
	}
	protocol := "mqtt"
	if o := l.options["protocol"]; o.given() {
		protocol = o.word()
	}
	switch a := l.access; {
	case protocol != "mqtt" && protocol != "websockets":
		return "its protocol is neither mqtt nor websockets"
	case strings.HasPrefix(l.url, "unix:") && (protocol != "mqtt" || a.cert != ""):
		return "a Unix socket takes neither TLS nor WebSocket"
	case (a.cert == "") != (a.key == ""):
		return "TLS needs both certfile and keyfile"
	case l.options["require_certificate"].isOn() && (a.cert == "" || a.clientCA == ""):
		return "require_certificate needs certfile, keyfile and cafile"
	case a.byCertificate && a.clientCA == "":
		return "use_identity_as_username needs require_certificate"
	case !a.anonymous && !a.byCertificate && a.passwords == "":
		return "with neither a password_file nor allow_anonymous true, Mosquitto 2 lets nobody in"
	}
	return ""
}
