package config

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/broker/memory"
)

// Doubts says which of some valid settings will not do what they promise. That is no
// error, since nodes of several kinds may share one file.
func (c Config) Doubts() (doubts []string) {
	if c.Cluster != "" && c.BackupMode == BackupModeGlobal && c.Durability == DurabilityMemory {
		doubts = append(doubts, "with durability memory this node has no backups, and its sessions end with it; "+
			"choose another durability, or set backup-mode local")
	}
	if most := Size(memory.LimitOf(int64(c.Limits.MaxMemory)).LargestPacket(c.Cluster != "")); c.Limits.MaxPacketSize > most {
		doubts = append(doubts, fmt.Sprintf("max-memory has room for packets of only %v, which is less than max-packet-size; "+
			"raise the one or lower the other", most))
	}
	if c.HTTP != HTTPOff && !loopbackAddress(c.HTTP) && c.HTTPTLSCert == "" && !c.HTTPAllowPlainTokens {
		doubts = append(doubts, "http takes no token in plain HTTP from other machines, so they get only the health checks; "+
			"set http-tls-cert and http-tls-key, or http-allow-plain-tokens if you trust the network")
	}
	all := c.Effective()
	calls, hooks := len(c.Web.AllowURLs) > 0, anywhere(all, (*Config).hasHook)
	for _, need := range []struct {
		met          bool
		why, options string
	}{
		{c.Cluster != "", "without cluster", "backups backup-mode backup-capacity lease cluster-name expect-nodes"},
		{c.Cluster == "" || c.BackupMode == BackupModeGlobal, "with backup-mode local", "backups"},
		{c.HTTP != HTTPOff, "with http off", "admin-token-file metrics-token-file http-tls-cert http-allow-plain-tokens"},
		{c.Web.Address != HTTPOff, "without web", "web-origins web-max-requests web-max-buffered web-timeout web-keep-alive"},
		{calls, "without web-allow-urls", "web-call-ca web-call-timeout web-max-backoff web-fail-after"},
		{c.servesTLS(), "without an mqtts, wss or HTTPS web listener", "tls-cert tls-client-ca tls-client-optional tls-crl tls-ciphers tls-max-record-size certificate-login"},
		{anywhere(all, (*Config).takesJWT), "without jwt-key-file or jwks-url", "jwt-user-claim"},
		{hooks, "without login-hook-url or acl-hook-url", "hook-timeout hook-cache-ttl"},
		{anywhere(all, (*Config).hasLoginMethod) || anywhere(all, (*Config).hasACL), "without acl-file or acl-hook-url", "trust-user-names"},
		{anywhere(all, func(c *Config) bool { return !c.hasLoginMethod() }), "with a login method, which proves them", "trust-user-names"},
		{anywhere(all, (*Config).hasLoginMethod), "without a login method", "sessions-across-users"},
		{c.Admission.FlapCount > 0, "without flap-count", "flap-window flap-ban"},
	} {
		for name := range strings.FieldsSeq(need.options) {
			if !need.met && c.changes(name) {
				doubts = append(doubts, name+" does nothing "+need.why)
			}
		}
	}
	if anywhere(all, func(c *Config) bool { return c.Hooks.ACLURL != "" }) && !anywhere(all, func(c *Config) bool { return c.hasLoginMethod() || c.TrustUserNames }) {
		doubts = append(doubts, "with no login method a user's name proves nothing, so the ACL hook is told that every client is anonymous; "+
			"set a login method, or trust-user-names")
	}
	return doubts
}

// changes reports whether a setting is other than its default.
func (c Config) changes(name string) bool {
	reset := c
	if s, found := reset.setting(name); found {
		s.assignDefault()
	}
	return !reflect.DeepEqual(c, reset)
}

func (c *Config) hasACL() bool { return c.ACLFile != "" || c.Hooks.ACLURL != "" }

func (c *Config) servesTLS() bool {
	_, secureWeb := c.WebListener()
	return secureWeb && c.Web.Address != HTTPOff || slices.ContainsFunc(c.Listeners(), func(text string) bool {
		listener, _ := ParseListener(text) // the settings are valid
		return listener.Secure()
	})
}
