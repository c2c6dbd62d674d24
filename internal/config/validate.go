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
func (c Config) Validate() error {
	for _, s := range c.settings() {
		if err := s.value.check(); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	return cmp.Or(c.checkPairs(), c.checkTagSources(), c.checkExposure(), c.checkWeb())
}

func (c *Config) takesJWT() bool { return c.JWT.KeyFile != "" || c.JWT.JWKSURL != "" }

func (c *Config) hasLoginMethod() bool {
	return c.PasswordFile != "" || c.takesJWT() || c.Hooks.LoginURL != "" || c.CertificateLogin
}

// checkPairs refuses a setting that would do nothing without another, since
// whoever set it believes in a protection that is not there.
func (c *Config) checkPairs() error {
	switch {
	case (c.TLSCert == "") != (c.TLSKey == ""):
		return errors.New("tls-cert and tls-key go together; set both")
	case c.TLSClientCA != "" && c.TLSCert == "":
		return errors.New("tls-client-ca needs tls-cert and tls-key")
	case c.TLSCRL != "" && c.TLSClientCA == "":
		return errors.New("tls-crl needs tls-client-ca")
	case len(c.TLSCiphers) > 0 && c.TLSCert == "":
		return errors.New("tls-ciphers needs tls-cert and tls-key")
	case c.CertificateLogin && c.TLSClientCA == "":
		return errors.New("certificate-login needs tls-client-ca")
	case c.JWT.KeyFile != "" && c.JWT.JWKSURL != "":
		return errors.New("set jwt-key-file or jwks-url, not both")
	case (c.JWT.Issuer != "" || c.JWT.Audience != "") && !c.takesJWT():
		return errors.New("jwt-issuer and jwt-audience need jwt-key-file or jwks-url")
	case c.Hooks.TokenFile != "" && c.Hooks.LoginURL == "" && c.Hooks.ACLURL == "":
		return errors.New("hook-token-file needs login-hook-url or acl-hook-url")
	case c.RefuseUnreadableFilters && c.ACLFile == "":
		return errors.New("refuse-unreadable-filters needs acl-file")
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

func (c *Config) checkTagSources() error {
	for _, key := range slices.Sorted(maps.Keys(c.TagsFrom)) {
		switch source := c.TagsFrom[key]; {
		case strings.HasPrefix(source, claimPrefix) && !c.takesJWT():
			return fmt.Errorf("tags-from: %q needs jwt-key-file or jwks-url", source)
		case strings.HasPrefix(source, certificatePrefix) && c.TLSClientCA == "":
			return fmt.Errorf("tags-from: %q needs tls-client-ca", source)
		}
	}
	return nil
}

const exposedAdvice = "can be reached from the network, and has no login; " +
	"set --password-file or another login method, or let anyone in with --allow-anonymous"

// guarded reports whether a listener beyond loopback has a login, or is open by choice.
func (c *Config) guarded(secure bool) bool {
	return c.AllowAnonymous || c.PasswordFile != "" || c.takesJWT() || c.Hooks.LoginURL != "" || secure && c.TLSClientCA != ""
}

// checkExposure keeps the broker from being opened to the network by accident.
func (c *Config) checkExposure() error {
	for _, address := range c.Listeners() {
		listener, err := ParseListener(address)
		switch {
		case err != nil:
			return err
		case listener.Secure() && c.TLSCert == "":
			return fmt.Errorf("listen: %q needs a certificate; set tls-cert and tls-key", address)
		case !listener.Loopback() && !c.guarded(listener.Secure()):
			return fmt.Errorf("listen: %q %s", address, exposedAdvice)
		}
	}
	if c.HTTP != HTTPOff && !loopbackAddress(c.HTTP) && c.AdminTokenFile == "" {
		return fmt.Errorf("http: %q would let anyone on the network operate the broker; set --admin-token-file, or use 127.0.0.1", c.HTTP)
	}
	return nil
}
