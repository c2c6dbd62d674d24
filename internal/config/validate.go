package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Validate reports the first setting that is out of range or contradicts
// another. It opens no file and no socket.
func (c Config) Validate() error { return c.validate(nil) }

// ValidateReload is Validate for settings that replace those of a running broker, and have
// its listeners. Turning allow-anonymous off must work even where that leaves nobody a way in.
func (c Config) ValidateReload(running *Config) error { return c.validate(running.Effective()) }

func (c *Config) validate(running []Effective) error {
	for _, s := range c.settings() {
		if err := s.value.check(); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	all := c.Effective()
	for _, e := range all {
		if err := e.check(); err != nil {
			return e.Blame(err)
		}
	}
	if err := cmp.Or(c.checkDependencies(all), c.checkPairs(), c.checkTagSources(all), c.checkBridges()); err != nil {
		return err
	}
	for i, was := range running {
		all[i].Config.AllowAnonymous = all[i].Config.AllowAnonymous || was.Config.AllowAnonymous
	}
	return cmp.Or(c.checkExposure(all[1:]), all[0].Config.checkWeb())
}

func (c *Config) takesJWT() bool { return c.JWT.KeyFile != "" || c.JWT.JWKSURL != "" }

func (c *Config) hasLoginMethod() bool {
	return c.Accounts || c.PasswordFile != "" || c.takesJWT() || c.Hooks.LoginURL != "" || c.CertificateLogin
}

// checkPairs refuses a setting that would do nothing without another, since
// whoever set it believes in a protection that is not there.
func (c *Config) checkPairs() error {
	switch {
	case (c.HTTPTLSCert == "") != (c.HTTPTLSKey == ""):
		return errors.New("http-tls-cert and http-tls-key go together; set both")
	case len(c.RedisChannels) > 0 && c.Cluster == "":
		return errors.New("redis-channels needs cluster")
	case c.GroupRedis != "" && c.Cluster == "":
		return errors.New("group-redis needs cluster")
	case c.MinCopies > 1 && (c.Cluster == "" || c.BackupMode == BackupModeLocal || c.Durability == DurabilityMemory):
		return errors.New("min-copies above 1 needs cluster, backup-mode global and a durability other than memory")
	case c.MinCopies > c.Backups+1:
		return fmt.Errorf("min-copies %d counts the node's own copy and its backups, so it needs backups %d or more", c.MinCopies, c.MinCopies-1)
	}
	return nil
}

func (c *Config) checkTagSources(all []Effective) error {
	for _, key := range slices.Sorted(maps.Keys(c.TagsFrom)) {
		switch source := c.TagsFrom[key]; {
		case strings.HasPrefix(source, claimPrefix) && !anywhere(all, (*Config).takesJWT):
			return fmt.Errorf("tags-from: %q needs jwt-key-file or jwks-url", source)
		case strings.HasPrefix(source, certificatePrefix) && !anywhere(all, (*Config).asksForCertificates):
			return fmt.Errorf("tags-from: %q needs tls-client-ca", source)
		}
	}
	return nil
}

func anywhere(all []Effective, holds func(*Config) bool) bool {
	return slices.ContainsFunc(all, func(e Effective) bool { return holds(&e.Config) })
}

const exposedAdvice = "can be reached from the network, and has no login; " +
	"set --password-file or another login method, or let anyone in with --allow-anonymous"

// guarded reports whether a listener beyond loopback has a login, or is open by choice.
func (c *Config) guarded(secure bool) bool {
	return c.AllowAnonymous || c.Accounts || c.PasswordFile != "" || c.takesJWT() || c.Hooks.LoginURL != "" ||
		secure && c.TLSClientCA != "" && (!c.TLSClientOptional || c.CertificateLogin)
}

// checkExposure keeps the broker from being opened to the network by accident.
func (c *Config) checkExposure(listeners []Effective) error {
	for _, e := range listeners {
		switch listener := e.Listener; {
		case listener.Secure() && e.Config.TLSCert == "":
			return fmt.Errorf("listen: %q needs a certificate; set tls-cert and tls-key", listener)
		case !listener.Loopback() && !e.Config.guarded(listener.Secure()):
			return fmt.Errorf("listen: %q %s", listener, exposedAdvice)
		}
	}
	if c.HTTP != HTTPOff && !loopbackAddress(c.HTTP) && c.AdminTokenFile == "" {
		return fmt.Errorf("http: %q would let anyone on the network operate the broker; set --admin-token-file, or use 127.0.0.1", c.HTTP)
	}
	return nil
}
