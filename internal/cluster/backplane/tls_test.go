package backplane

import (
	"cmp"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

// encoding/pem finds no block behind a byte order mark.
func TestCertificatesLoadAsAWindowsEditorSavesThem(t *testing.T) {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	certDER, certErr := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, key.Public(), key)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
	if err := errors.Join(certErr, keyErr); err != nil {
		t.Fatal(err)
	}
	save := func(kind string, der []byte) string {
		path := filepath.Join(t.TempDir(), "file.pem")
		if err := os.WriteFile(path, append([]byte("\ufeff"), pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})...), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	l := location{secure: true, ca: save("CERTIFICATE", certDER), cert: save("CERTIFICATE", certDER), key: save("PRIVATE KEY", keyDER)}
	if settings, err := l.loadTLS(); err != nil || settings.RootCAs == nil || len(settings.Certificates) != 1 {
		t.Errorf("got %+v, %v", settings, err)
	}
}

func TestAnnouncedAddressesPassWithACertificateForTheURLsName(t *testing.T) {
	t.Parallel()
	access := redistest.Access{Certificate: redistest.NewCertificateFor(t, "localhost")}
	for _, url := range []string{access.StartCluster(t).URL(), access.StartSentinel(t).URL()} {
		if err := writeEverywhere(t, openRented(t, strings.ReplaceAll(url, "127.0.0.1", "localhost"))); err != nil {
			t.Errorf("%s: %v", url, err)
		}
		expectFailure(t, writeEverywhere(t, openRented(t, url)), ErrUnfit, "certificate")
	}
}

func TestAnAnnouncedServerIsStillVerified(t *testing.T) {
	t.Parallel()
	named, other := redistest.NewCertificateFor(t, "redis.example"), redistest.NewCertificateFor(t, "other.example")
	own, impostor := redistest.NewCertificate(t), redistest.NewCertificateFor(t, "redis.example")
	for _, c := range []struct {
		shown, trusted *redistest.Certificate
		refusal        string
	}{
		{named, named, ""},
		{own, own, ""},
		{other, other, "valid for other.example"},
		{impostor, named, "unknown authority"},
	} {
		address := redistest.Access{Certificate: c.shown}.Start(t).Address()
		// Only the announced address is dialed.
		e := encrypter{location: &location{
			secure: true, addresses: []string{"first.example:1", "redis.example:1"},
			ca: c.trusted.CertFile, cert: c.shown.CertFile, key: c.shown.KeyFile,
		}}
		plain, err := net.Dial("tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		if _, err = e.handshake(t.Context(), plain, address); c.refusal != "" {
			expectFailure(t, e.location.explain(cmp.Or(err, errors.New("accepted")), false), ErrUnfit, c.refusal)
		} else if err != nil {
			t.Error(err)
		}
		_ = plain.Close()
	}
}

func TestReplacedFilesAreReadInEveryMode(t *testing.T) {
	t.Parallel()
	access := func() redistest.Access { return redistest.Access{Certificate: redistest.NewCertificate(t)} }
	for _, redis := range []interface {
		URL() string
		RenewCertificate()
	}{access().Start(t), access().StartSentinel(t), access().StartCluster(t)} {
		c := openRented(t, redis.URL())
		awaitSuccess(t, func() error { return writeEverywhere(t, c) })
		redis.RenewCertificate()
		awaitSuccess(t, func() error { return writeEverywhere(t, c) })
	}
}

func TestHalfReplacedFilesLeaveTheEarlierOnesInUse(t *testing.T) {
	t.Parallel()
	certificate := redistest.NewCertificate(t)
	redis := redistest.Access{Certificate: certificate}.StartCluster(t)
	c := openRented(t, redis.URL())
	awaitSuccess(t, func() error { return writeEverywhere(t, c) })
	if err := os.Rename(redistest.NewCertificate(t).KeyFile, certificate.KeyFile); err != nil {
		t.Fatal(err)
	}
	for _, server := range redis.Primaries {
		server.Do("CLIENT", "KILL", "TYPE", "normal")
	}
	awaitSuccess(t, func() error { return writeEverywhere(t, c) })
}
