package cli

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/heirmq/heirmq/internal/access/certfile"
	"github.com/heirmq/heirmq/internal/connector/definition"
	"github.com/heirmq/heirmq/internal/textfile"
)

const maxDefinitionBytes = 1 << 20

// connectorFlags are those that every kind of connector is set with.
type connectorFlags struct {
	file, user, passwordFile string
	ca, cert, key            string
}

func (f *connectorFlags) addTo(flags *pflag.FlagSet) {
	flags.StringVar(&f.user, "user", "", "`NAME` with which it logs in")
	flags.StringVar(&f.passwordFile, "password-file", "", "`FILE` with its password, or - for standard input (default the one that it has, for the same URL and user)")
	flags.StringVar(&f.ca, "tls-ca", "", "`FILE` with the authorities that sign the other side's certificate (default the system's)")
	flags.StringVar(&f.cert, "tls-cert", "", "`FILE` with the certificate that it shows")
	flags.StringVar(&f.key, "tls-key", "", "`FILE` with the key of that certificate")
	flags.StringVar(&f.file, "file", "", "TOML or JSON `FILE` with any of its fields, or - for standard input")
}

func override[Text ~string](field *Text, flag Text) {
	if flag != "" {
		*field = flag
	}
}

// apply lays the flags over a definition. The API takes no path, so it then puts what each file
// holds in the place of its name.
func (f *connectorFlags) apply(c *call, login *definition.Login, secure *definition.TLS) (err error) {
	override(&login.User, f.user)
	for _, flag := range []struct {
		path        string
		name, holds *string
	}{{f.passwordFile, &login.PasswordFile, &login.Password}, {f.ca, &secure.CA, &secure.CAPEM}, {f.cert, &secure.Cert, &secure.CertPEM}, {f.key, &secure.Key, &secure.KeyPEM}} {
		if flag.path != "" {
			*flag.name, *flag.holds = flag.path, ""
		}
	}
	if err := definition.CheckFiles(login, secure); err != nil {
		return err
	}
	switch path := login.PasswordFile; {
	case path == standardStream && f.file == standardStream:
		return errors.New("standard input can hold the definition or the password, but not both")
	case path == standardStream:
		login.Password, err = readPassword(c.command.InOrStdin(), c.command.ErrOrStderr(), login.User)
	case path != "":
		login.Password, err = readSecret("password-file", path)
	}
	if login.PasswordFile = ""; err != nil {
		return err
	}
	return readCertificates(secure)
}

// readCertificates writes them anew, so that the files may have any form that the broker's own
// may, and a key beside a certificate is not sent as a part of it.
func readCertificates(secure *definition.TLS) error {
	encode := func(label string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: label, Bytes: der}))
	}
	if secure.CA != "" {
		authorities, err := certfile.ReadAuthorities(secure.CA, certfile.ForServers)
		if err != nil {
			return fmt.Errorf("tls-ca: %w", err)
		}
		for _, authority := range authorities.Certificates {
			secure.CAPEM += encode("CERTIFICATE", authority.Raw)
		}
	}
	if (secure.Cert == "") != (secure.Key == "") {
		return errors.New("tls-cert and tls-key go together; name a file for each, which may be the same")
	}
	if secure.Cert != "" {
		pair, err := certfile.ReadKeyPair(secure.Cert, secure.Key)
		if err != nil {
			return fmt.Errorf("tls-cert and tls-key: %w", err)
		}
		key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
		if err != nil {
			return fmt.Errorf("tls-key: %w", err)
		}
		for _, der := range pair.Certificate.Certificate {
			secure.CertPEM += encode("CERTIFICATE", der)
		}
		secure.KeyPEM = encode("PRIVATE KEY", key)
	}
	secure.CA, secure.Cert, secure.Key = "", "", ""
	return nil
}

// readConnector reads the definition of the connector that the call names. Relative paths in it
// start from the file's folder.
func readConnector[Definition any](c *call, path string,
	fromTOML func(path, text, id string) (*definition.Value, error),
	decode func(id string, table *definition.Value) (Definition, error),
	files func(*Definition) []*string,
) (defined Definition, _ error) {
	id, folder := c.args[0], filepath.Dir(path)
	path, text, err := readDefinitionText(c, path)
	if err != nil {
		return defined, err
	}
	atLine := func(offset int, err error) error {
		return fmt.Errorf("%s:%d: %w", path, 1+strings.Count(text[:min(offset, len(text))], "\n"), err)
	}
	var table *definition.Value
	if strings.HasPrefix(strings.TrimSpace(text), "{") {
		decoder := json.NewDecoder(strings.NewReader(text))
		if table, err = readWholeJSON(decoder); err != nil {
			return defined, atLine(int(decoder.InputOffset()), err)
		}
	} else if table, err = fromTOML(path, text, id); err != nil {
		return defined, err
	}
	if defined, err = decode(id, table); err != nil {
		return defined, atLine(table.Blamed(err).Offset, err)
	}
	for _, file := range files(&defined) {
		if *file != "" && !filepath.IsAbs(*file) {
			*file = filepath.Join(folder, *file)
		}
	}
	return defined, nil
}

func readDefinitionText(c *call, path string) (name, text string, err error) {
	if path != standardStream {
		text, err = textfile.Read(path, maxDefinitionBytes)
		return path, text, err
	}
	piped, err := io.ReadAll(transform.NewReader(io.LimitReader(c.command.InOrStdin(), maxDefinitionBytes+1),
		transform.Chain(unicode.BOMOverride(transform.Nop), encoding.UTF8Validator)))
	if err != nil || len(piped) > maxDefinitionBytes {
		return "", "", fmt.Errorf("standard input must be UTF-8 text of up to %d bytes", maxDefinitionBytes)
	}
	return "standard input", string(piped), nil
}

func readWholeJSON(decoder *json.Decoder) (*definition.Value, error) {
	decoder.UseNumber()
	table, err := definition.ReadJSON(decoder)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, errors.New("the JSON is cut short")
	} else if err != nil {
		return nil, err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("more follows the first JSON value")
	}
	return table, nil
}
