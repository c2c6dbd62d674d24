package certfile

import (
	"crypto/ed25519"
	"encoding/pem"
	"errors"

	"golang.org/x/crypto/ssh"
)

// sshLabel marks the keys of ssh-keygen. They are loaded, since neither it nor openssl converts every kind.
const sshLabel = "OPENSSH PRIVATE KEY"

func parseSSHPrivateKey(content []byte) entry {
	key, err := ssh.ParseRawPrivateKey(pem.EncodeToMemory(&pem.Block{Type: sshLabel, Bytes: content}))
	if errors.As(err, new(*ssh.PassphraseMissingError)) {
		return entry{kind: encryptedSSHKey}
	} else if err != nil {
		return entry{kind: damaged, problem: err}
	}
	if pointer, is := key.(*ed25519.PrivateKey); is {
		key = *pointer // as crypto/tls wants it
	}
	return entry{kind: privateKey, value: key}
}

// parseSSHPublicKeys takes lines such as "ssh-ed25519 AAAA… comment".
func parseSSHPublicKeys(text string) (entries []entry) {
	for rest := []byte(text); ; {
		key, _, _, after, err := ssh.ParseAuthorizedKey(rest)
		if err != nil {
			return entries
		}
		e := entry{kind: damaged, problem: errors.New("an OpenSSH key of the type " + key.Type() + " is not supported")}
		if plain, is := key.(ssh.CryptoPublicKey); is {
			e = entry{kind: publicKey, value: plain.CryptoPublicKey()}
		}
		entries, rest = append(entries, e), after
	}
}
