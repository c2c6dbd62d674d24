package definition

import (
	"errors"
	"fmt"
	"math"
	"strings"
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
		return fmt.Errorf("user is up to %d bytes of text, with no control characters", maxNameBytes)
	case len(l.Password) > math.MaxUint16:
		return fmt.Errorf("password is up to %d bytes", math.MaxUint16)
	case l.Password != "" && l.PasswordFile != "":
		return errors.New("give password or password-file, not both")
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

func (t *TLS) check() error {
	for _, field := range [][3]string{{"tls-ca", t.CA, t.CAPEM}, {"tls-cert", t.Cert, t.CertPEM}, {"tls-key", t.Key, t.KeyPEM}} {
		switch name, path, text := field[0], field[1], field[2]; {
		case strings.Contains(path, "-----"):
			return fmt.Errorf("%s names a file; the text of one goes in %[1]s-pem", name)
		case path != "" && text != "":
			return fmt.Errorf("give %s or %[1]s-pem, not both", name)
		}
	}
	switch {
	case (t.Cert+t.CertPEM == "") != (t.Key+t.KeyPEM == ""):
		return errors.New("tls-cert and tls-key go together")
	case t.AnyName && t.CA+t.CAPEM == "":
		return errors.New("tls-any-name needs tls-ca, since anybody can get a certificate from the system's authorities")
	case len(t.ALPN) > math.MaxUint8 || len(t.ServerName) > math.MaxUint8:
		return fmt.Errorf("tls-alpn and tls-server-name are up to %d bytes", math.MaxUint8)
	case t.MinVersion != "" && t.MinVersion != "1.2" && t.MinVersion != "1.3":
		return fmt.Errorf(`tls-min-version is "1.2" or "1.3", not %.80q`, t.MinVersion)
	}
	return nil
}
