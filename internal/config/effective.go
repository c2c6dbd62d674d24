package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Effective is the settings as they hold on one listener.
type Effective struct {
	// Listener is zero for the global settings, which the HTTP servers follow.
	Listener Listener
	// Config has the listener's options over the global settings. It lacks those that do
	// nothing here, such as a global tls-crl where there is no tls-client-ca.
	Config Config
}

// Effective returns the global settings, and then those of each listener in the order
// of Listen. The settings must be valid.
func (c Config) Effective() []Effective {
	all := []Effective{c.on(Listener{})}
	for _, text := range c.Listeners() {
		listener, _ := ParseListener(text)
		all = append(all, c.on(listener))
	}
	return all
}

func (c Config) on(l Listener) Effective {
	_ = l.applyOptions(&c) // ParseListener has tried them
	// A listener's own source of keys replaces the global one, of either kind.
	if l.Sets("jwks-url") && c.JWT.JWKSURL != "" && !l.Sets("jwt-key-file") {
		c.JWT.KeyFile = ""
	} else if l.Sets("jwt-key-file") && c.JWT.KeyFile != "" && !l.Sets("jwks-url") {
		c.JWT.JWKSURL = ""
	}
	for _, d := range dependencies {
		for name := range strings.FieldsSeq(d.names) {
			// A login method stays, since a listener that lost its only one would be open.
			if !d.met(&c) && !l.Sets(name) && name != "certificate-login" {
				s, _ := c.setting(name)
				s.assignDefault()
			}
		}
	}
	return Effective{l, c}
}

// Blame says of an error which listener it is about.
func (e *Effective) Blame(err error) error {
	if err == nil || e.Listener.Scheme == "" {
		return err
	}
	return fmt.Errorf("listen: %q: %w", e.Listener, err)
}

// dependencies are the listeners' settings that would do nothing without another. Whoever
// has set one believes in a protection that is not there.
var dependencies = []struct {
	names, problem string
	met            func(*Config) bool
}{
	{"tls-client-ca", "needs tls-cert and tls-key", (*Config).hasCertificate},
	{"tls-crl", "needs tls-client-ca", (*Config).asksForCertificates},
	{"tls-client-optional", "needs tls-client-ca", (*Config).asksForCertificates},
	{"tls-ciphers", "needs tls-cert and tls-key", (*Config).hasCertificate},
	{"certificate-login", "needs tls-client-ca", (*Config).asksForCertificates},
	{"jwt-issuer jwt-audience", "need jwt-key-file or jwks-url", (*Config).takesJWT},
	{"hook-token-file", "needs login-hook-url or acl-hook-url", (*Config).hasHook},
	{"refuse-unreadable-filters", "needs acl-file or accounts", func(c *Config) bool { return c.ACLFile != "" || c.Accounts }},
}

func (c *Config) hasCertificate() bool      { return c.TLSCert != "" }
func (c *Config) asksForCertificates() bool { return c.TLSClientCA != "" }
func (c *Config) hasHook() bool             { return c.Hooks.LoginURL != "" || c.Hooks.ACLURL != "" }

// checkDependencies refuses an option that does nothing on its listener, and a global
// setting that does nothing anywhere.
func (c *Config) checkDependencies(all []Effective) error {
	for _, d := range dependencies {
		unmet := errors.New(strings.ReplaceAll(d.names, " ", " and ") + " " + d.problem)
		for name := range strings.FieldsSeq(d.names) {
			serves := func(e Effective) bool { return !e.Listener.Sets(name) && d.met(&e.Config) }
			if c.changes(name) && !slices.ContainsFunc(all, serves) {
				return unmet
			}
			for _, e := range all {
				if e.Listener.Sets(name) && e.Config.changes(name) && !d.met(&e.Config) {
					return e.Blame(unmet)
				}
			}
		}
	}
	return nil
}

// check finds the contradictions that no other listener's settings can resolve.
func (e *Effective) check() error {
	c := &e.Config
	for _, option := range e.Listener.Options {
		if needsTLS := strings.HasPrefix(option.Name, "tls-") || option.Name == "certificate-login"; needsTLS && !e.Listener.Secure() && c.changes(option.Name) {
			return fmt.Errorf("%s does nothing without TLS; use mqtts or wss", option.Name)
		}
	}
	switch {
	case (c.TLSCert == "") != (c.TLSKey == ""):
		return errors.New("tls-cert and tls-key go together; set both")
	case c.JWT.KeyFile != "" && c.JWT.JWKSURL != "":
		return errors.New("set jwt-key-file or jwks-url, not both")
	}
	return nil
}

// KeepPlaces returns the listeners of a running broker, each with the options that c now
// gives it, and whether c names just those listeners. One that c lacks keeps its options.
func (c *Config) KeepPlaces(running *Config) (listen []string, same bool, _ error) {
	var wanted []Listener
	for _, text := range c.Listeners() {
		listener, err := ParseListener(text)
		if err != nil {
			return nil, false, fmt.Errorf("listen: %w", err)
		}
		wanted = append(wanted, listener)
	}
	listen, same = slices.Clone(running.Listen), len(wanted) == len(running.Listeners())
	for i, text := range running.Listeners() {
		open, _ := ParseListener(text)
		at := slices.IndexFunc(wanted, func(l Listener) bool { return l.String() == open.String() })
		if at < 0 {
			same = false
			continue
		}
		same = same && wanted[at].ProxyProtocol == open.ProxyProtocol
		open.Options = wanted[at].Options
		listen[i], wanted = open.URL(), slices.Delete(wanted, at, at+1)
	}
	return listen, same, nil
}
