package definition

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"unicode/utf8"
)

// A Login is how a connector says who it is.
type Login struct {
	User     string `json:"user,omitempty" toml:"user,omitempty"`
	Password string `json:"password,omitempty" toml:"password,omitempty"`
	// PasswordFile holds the password, and is read for each connection.
	PasswordFile string `json:"password-file,omitempty" toml:"password-file,omitempty"`
}

func (l *Login) check() error {
	switch {
	case len(l.User) > maxNameBytes || !plainText(l.User):
		return wrong("user", " is up to %d bytes of text, with no control characters", maxNameBytes)
	case len(l.Password) > math.MaxUint16:
		return wrong("password", " is up to %d bytes", math.MaxUint16)
	}
	return nil
}

// TLS is how a connector knows its target, and shows a certificate. The files are read for each
// connection. The PEM fields hold what those would, for a definition that may name no file.
type TLS struct {
	// CA has the authorities to trust. Without any, the system's are.
	CA      string `json:"tls-ca,omitempty" toml:"tls-ca,omitempty"`
	Cert    string `json:"tls-cert,omitempty" toml:"tls-cert,omitempty"`
	Key     string `json:"tls-key,omitempty" toml:"tls-key,omitempty"`
	CAPEM   string `json:"tls-ca-pem,omitempty" toml:"tls-ca-pem,omitempty"`
	CertPEM string `json:"tls-cert-pem,omitempty" toml:"tls-cert-pem,omitempty"`
	KeyPEM  string `json:"tls-key-pem,omitempty" toml:"tls-key-pem,omitempty"`
	// ServerName is what the target's certificate must be for, if that is not the URL's host.
	ServerName string `json:"tls-server-name,omitempty" toml:"tls-server-name,omitempty"`
	// AnyName accepts every certificate that the authorities have signed, whatever it is for.
	AnyName bool   `json:"tls-any-name,omitempty" toml:"tls-any-name,omitempty"`
	ALPN    string `json:"tls-alpn,omitempty" toml:"tls-alpn,omitempty"`
	// MinVersion is "1.2" or "1.3".
	MinVersion string `json:"tls-min-version,omitempty" toml:"tls-min-version,omitempty"`
}

// CheckFiles refuses a path that is none, or that is given beside what it would hold. It does not
// quote one, which may be the secret itself.
func CheckFiles(login *Login, t *TLS) error {
	for _, field := range []struct{ name, path, other, text string }{
		{"password-file", login.PasswordFile, "password", login.Password},
		{"tls-ca", t.CA, "tls-ca-pem", t.CAPEM}, {"tls-cert", t.Cert, "tls-cert-pem", t.CertPEM}, {"tls-key", t.Key, "tls-key-pem", t.KeyPEM},
	} {
		switch {
		case strings.Contains(field.path, "-----") || len(field.path) > maxPathBytes:
			return wrong(field.name, " names a file; the text of one goes in %s", field.other)
		case !plainText(field.path):
			return wrong(field.name, " holds a control character; in TOML, a path with backslashes goes in 'single quotes'")
		case field.path != "" && field.text != "":
			return wrong(field.name, " and %s are both given; leave one out", field.other)
		}
	}
	return nil
}

const (
	maxPathBytes = 1024
	// maxPEMBytes has room for all of a system's authorities.
	maxPEMBytes = 512 << 10
)

func (t *TLS) check() error {
	for _, field := range [][2]string{{"tls-ca-pem", t.CAPEM}, {"tls-cert-pem", t.CertPEM}, {"tls-key-pem", t.KeyPEM}} {
		switch name, text := field[0], field[1]; {
		case len(text) > maxPEMBytes || !utf8.ValidString(text):
			return wrong(name, " is up to %d bytes of text", maxPEMBytes)
		case text != "" && !strings.Contains(text, "-----BEGIN "):
			return wrong(name, " takes the text of a PEM file, from its -----BEGIN line on")
		case name != "tls-key-pem" && strings.Contains(text, "PRIVATE KEY"):
			return wrong(name, " holds a private key, which would be shown with it; a key goes only in tls-key-pem")
		}
	}
	switch {
	case (t.Cert+t.CertPEM == "") != (t.Key+t.KeyPEM == ""):
		return errors.New("tls-cert and tls-key go together")
	case t.AnyName && t.CA+t.CAPEM == "":
		return wrong("tls-any-name", " needs tls-ca, since anybody can get a certificate from the system's authorities")
	case len(t.ALPN) > math.MaxUint8 || len(t.ServerName) > math.MaxUint8 || !plainText(t.ALPN) || !plainText(t.ServerName):
		return fmt.Errorf("tls-alpn and tls-server-name are up to %d bytes of text, with no control characters", math.MaxUint8)
	case t.MinVersion != "" && t.MinVersion != "1.2" && t.MinVersion != "1.3":
		return wrong("tls-min-version", ` is "1.2" or "1.3", not %.80q`, t.MinVersion)
	}
	return nil
}
