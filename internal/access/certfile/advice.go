package certfile

import (
	"fmt"
	"regexp"
	"strings"
)

// lacks is the error for a file that has none of the wanted kind. It says what the file has instead.
func (f *file) lacks(wanted kind) error {
	if len(f.entries) == 0 {
		return fmt.Errorf("%s should hold %s, but holds %w", f.path, wanted, ErrUnknown)
	}
	for _, e := range f.entries {
		if advice := e.advice(wanted, shellWord(f.path)); advice != "" {
			return fmt.Errorf("%s holds %s; %s", f.path, e.kind, advice)
		}
	}
	if err := f.damage(""); err != nil {
		return err
	}
	return fmt.Errorf("%s should hold %s, but holds %s", f.path, wanted, f.entries[len(f.entries)-1].kind)
}

// advice says how to get the wanted kind out of the entry, if there is a way.
func (e entry) advice(wanted kind, path string) string {
	const convert = "convert it with: "
	isKey := e.kind == privateKey || e.kind == encryptedKey
	form := "DER"
	if e.label != "" {
		form = "PEM"
	}
	switch {
	case e.kind == pkcs12 && wanted != revocationList:
		part := "-nokeys -out cert.pem"
		if wanted == privateKey {
			part = "-nocerts -nodes -out key.pem"
		}
		return "convert it, adding -legacy if the bundle is old, with: openssl pkcs12 -in " + path + " " + part
	case e.kind == pkcs7 && wanted != privateKey:
		return convert + "openssl pkcs7 -inform " + form + " -in " + path + " -print_certs -out cert.pem"
	case e.kind == keyStore:
		return "make it PKCS#12 first, with: keytool -importkeystore -srckeystore " + path + " -deststoretype PKCS12 -destkeystore bundle.p12"
	case e.kind == request && wanted == certificate:
		return "use the certificate that the authority has made from it, or make that with: openssl x509 -req -inform " + form + " -in " + path +
			" -CA ca.pem -CAkey ca.key -copy_extensions copy -days 365 -out cert.pem"
	case e.kind == encryptedKey && wanted == privateKey:
		return "remove the passphrase with: openssl pkey -in " + path + " -out key.pem"
	case e.label == sshLabel && e.kind != damaged && wanted == publicKey:
		return "take its public key with: ssh-keygen -y -f " + path + " > key.pub"
	case isKey && wanted == publicKey:
		return "a PRIVATE KEY is not needed here, so take its public key with: openssl pkey -in " + path + " -pubout -out public.pem"
	case e.kind == encryptedSSHKey && wanted == privateKey:
		return "remove the passphrase from a copy with: cp " + path + " key.pem && ssh-keygen -p -N '' -f key.pem"
	case e.kind == sshPublicKey && wanted == publicKey:
		return convert + "ssh-keygen -i -f " + path + " > key.pub"
	case e.kind == puttyKey && wanted == privateKey:
		return convert + "puttygen " + path + " -O private-openssh -o key.pem"
	}
	return ""
}

var plainWord = regexp.MustCompile(`^[\w./:+-]+$`)

// shellWord quotes a path, so that a command can be pasted as it is.
func shellWord(path string) string {
	if plainWord.MatchString(path) {
		return path
	}
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}
