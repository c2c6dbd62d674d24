package backplane

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"testing"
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
