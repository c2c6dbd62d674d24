package certfile

import (
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
)

func TestOpenSSHKeysLoad(t *testing.T) {
	t.Chdir(t.TempDir())
	shell(t, "openssl req -x509 -nodes -newkey ed25519 -subj /CN=leaf -keyout leaf.key -out leaf.pem")
	pair, err := ReadKeyPair("leaf.pem", "leaf.key")
	if err != nil {
		t.Fatal(err)
	}
	plain, plainErr := ssh.MarshalPrivateKey(pair.PrivateKey, "")
	locked, lockedErr := ssh.MarshalPrivateKeyWithPassphrase(pair.PrivateKey, "", []byte("secret"))
	public, publicErr := ssh.NewPublicKey(pair.Leaf.PublicKey)
	if err := errors.Join(plainErr, lockedErr, publicErr, os.WriteFile("plain", pem.EncodeToMemory(plain), 0o600),
		os.WriteFile("locked", pem.EncodeToMemory(locked), 0o600), os.WriteFile("public", ssh.MarshalAuthorizedKey(public), 0o600)); err != nil {
		t.Fatal(err)
	}
	if got, err := ReadKeyPair("leaf.pem", "plain"); err != nil || !pair.PrivateKey.(ed25519.PrivateKey).Equal(got.PrivateKey) {
		t.Errorf("the private key: %v", err)
	}
	if _, err := ReadKeyPair("leaf.pem", "locked"); err == nil || !strings.Contains(err.Error(), "ssh-keygen -p") {
		t.Errorf("with a passphrase: %v", err)
	}
	if got, err := ReadPublicKeys("public"); err != nil || len(got) != 1 || !pair.Leaf.PublicKey.(ed25519.PublicKey).Equal(got[0]) {
		t.Errorf("the public key: got %v, %v", got, err)
	}
}
