package mosquitto

import (
	"net"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/heirmq/heirmq/internal/connector/definition"
)

var hostName = regexp.MustCompile(`^[\w.-]+$`)

// carryAddresses sets where the bridge connects to, and from. An address is never quoted,
// since somebody may have written a URL with a password there.
func (c *connection) carryAddresses(b *definition.Bridge, secure bool) error {
	o := c.options["address"]
	remote := definition.Remote{Scheme: "mqtt"}
	if secure {
		remote.Scheme = "mqtts"
	}
	for i, word := range wordsOf(o.value) {
		host, port := word, int64(usualPort) // with TLS too
		if at := strings.LastIndex(word, ":"); at >= 0 {
			host, port = strings.Trim(word[:at], "[]"), option{value: word[at+1:]}.number()
		}
		ip, err := netip.ParseAddr(host)
		if err != nil && !hostName.MatchString(host) || ip.Zone() != "" && !hostName.MatchString(ip.Zone()) || port < 1 || port > 65535 {
			return o.errorf("number %d is not HOST or HOST:PORT; spaces part addresses, and one of IPv6 needs its port, as in ::1:1883", i+1)
		}
		remote.Addresses = append(remote.Addresses, net.JoinHostPort(host, strconv.FormatInt(port, 10)))
	}
	if len(remote.Addresses) == 0 {
		return c.start.errorf("it has no address")
	}
	b.URL, b.BindAddress = remote.String(), c.options["bridge_bind_address"].value
	b.PreferFirst = len(remote.Addresses) > 1 && !c.options["round_robin"].isOn()
	return nil
}

// systemFolders are where systems keep the authorities that they trust.
var systemFolders = []string{"/etc/ssl/certs", "/etc/pki/tls/certs", "/usr/lib/ssl/certs"}

// carryBridgeTLS reports whether Mosquitto's bridge has TLS, and why HeirMQ's cannot
// know the other side as surely, if it cannot.
func (t *translation) carryBridgeTLS(c *connection, b *definition.Bridge) (secure bool, obstacle string) {
	file, folder, system := c.options["bridge_cafile"], c.options["bridge_capath"], c.options["bridge_tls_use_os_certs"]
	if !file.given() && !folder.given() && !system.isOn() {
		if c.options["bridge_psk"].given() || c.options["bridge_identity"].given() {
			return true, ""
		}
		for _, name := range []string{"bridge_certfile", "bridge_keyfile", "bridge_insecure", "bridge_alpn", "bridge_tls_version"} {
			if o := c.options[name]; o.given() {
				t.note(Omitted, o, "with no bridge_cafile or bridge_capath the bridge has no TLS, in Mosquitto too")
			}
		}
		return false, ""
	}

	b.TLS = definition.TLS{
		CA: file.value, Cert: c.options["bridge_certfile"].value, Key: c.options["bridge_keyfile"].value,
		AnyName: c.options["bridge_insecure"].isOn(), ALPN: c.options["bridge_alpn"].value,
	}
	switch {
	case file.given():
		for _, o := range []option{folder, system} {
			if o.given() && !o.isOff() {
				t.note(Omitted, o, "the bridge trusts only the authorities in its tls-ca, so add any others to that file")
			}
		}
	case folder.given() && !slices.Contains(systemFolders, path.Clean(folder.value)):
		// With no tls-ca, the bridge would trust the system's authorities if somebody put it back as it is.
		b.CA = folder.value
		obstacle = "its authorities must be in one file; put those of " + folder.value + " in one, and name that in tls-ca"
	}
	if !b.AnyName {
		t.note(Changed, c.options["address"], "the other side's certificate must have this host among its alternative names; "+
			"Mosquitto also takes one that has it only as its CN, for which the bridge needs tls-any-name")
	}
	switch o := c.options["bridge_tls_version"]; o.word() {
	case "", "tlsv1.2":
	case "tlsv1.3":
		b.MinVersion = "1.3"
	case "tlsv1", "tlsv1.1":
		t.note(Changed, o, "the other side needs TLS 1.2 or 1.3")
	default:
		obstacle = "bridge_tls_version (" + o.place() + ") is neither tlsv1.2 nor tlsv1.3"
	}
	return true, obstacle
}
