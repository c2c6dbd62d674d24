package certfile

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"
)

func shell(t *testing.T, script string) {
	t.Helper()
	if output, err := exec.Command("sh", "-ec", script).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
}

// inFolderOfFiles has OpenSSL make ca, middle and leaf, each as .pem and .key.
func inFolderOfFiles(t *testing.T) {
	t.Chdir(t.TempDir())
	shell(t, `new="openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
		$new -subj /CN=ca -keyout ca.key -out ca.pem
		$new -subj /CN=middle -CA ca.pem -CAkey ca.key -keyout middle.key -out middle.pem
		$new -subj /CN=leaf -CA middle.pem -CAkey middle.key -keyout leaf.key -out leaf.pem
		cat leaf.pem middle.pem > chain.pem`)
}

func TestAKeyPairLoadsAsUsersHaveIt(t *testing.T) {
	inFolderOfFiles(t)
	for name, script := range map[string]string{
		"DER":            "for f in leaf middle; do openssl x509 -in $f.pem -outform DER; done > c; openssl pkey -in leaf.key -outform DER > k",
		"PKCS#8 DER":     "openssl pkcs8 -topk8 -nocrypt -in leaf.key -outform DER > k",
		"one file":       "cat leaf.key chain.pem > c; cp c k",
		"wrong order":    "cat middle.pem leaf.pem leaf.pem > c",
		"parameters":     "(openssl ecparam -name prime256v1; openssl ec -in leaf.key) > k",
		"trusted":        "(openssl x509 -in leaf.pem -addtrust serverAuth -setalias leaf; cat middle.pem) > c",
		"Latin-1":        `(printf 'Bag Attributes\n    friendlyName: M\374ller\n'; cat chain.pem) > c`,
		"with text":      "(openssl x509 -in leaf.pem -text; cat middle.pem) > c",
		"indented":       "sed 's/^/    /' chain.pem > c; sed 's/^/\t/' leaf.key > k",
		"one line":       `tr '\n' ' ' < chain.pem > c; tr -d '\n' < leaf.key > k`,
		"a JSON string":  `(printf '"'; sed 's/$/\\n/' chain.pem | tr -d '\n'; printf '"') > c`,
		"joined closely": `(printf %s "$(cat leaf.pem)"; cat middle.pem) > c`,
		"two BOMs":       `for f in leaf middle; do printf '\357\273\277'; sed 's/$/\r/' $f.pem; done > c`,
		"UTF-16":         "iconv -t UTF-16 chain.pem > c",
		"base64":         "openssl base64 -A < chain.pem > c; grep -v -e ----- leaf.key > k",
	} {
		shell(t, "cp chain.pem c; cp leaf.key k; "+script)
		pair, err := ReadKeyPair("c", "k")
		if err != nil || len(pair.Certificate.Certificate) != 2 || len(pair.Chain) != 2 ||
			pair.Leaf.Subject.CommonName != "leaf" || string(pair.Certificate.Certificate[0]) != string(pair.Leaf.Raw) {
			t.Errorf("%s: got %d certificates, %v", name, len(pair.Chain), err)
		}
	}
}

func TestTheCommandInAnErrorConvertsTheFile(t *testing.T) {
	inFolderOfFiles(t)
	const path, quoted = "user's file", `"user's file"`
	const bundle, passphrase = "openssl pkcs12 -export -in chain.pem -inkey leaf.key -passout pass:secret", " -passin pass:secret"
	for _, c := range []struct {
		script, answers string
		is, wanted      kind
	}{
		{bundle, passphrase, pkcs12, certificate},
		{bundle, passphrase, pkcs12, privateKey},
		{"openssl crl2pkcs7 -nocrl -certfile chain.pem", "", pkcs7, certificate},
		{"openssl crl2pkcs7 -nocrl -certfile chain.pem -outform DER", "", pkcs7, certificate},
		{"openssl pkey -in leaf.key -aes256 -passout pass:secret", passphrase, encryptedKey, privateKey},
		{"openssl ec -in leaf.key -aes256 -passout pass:secret", passphrase, encryptedKey, privateKey},
		{"openssl pkcs8 -topk8 -in leaf.key -outform DER -passout pass:secret", passphrase, encryptedKey, privateKey},
		{"openssl req -new -key leaf.key -subj /CN=leaf", "", request, certificate},
		{"openssl req -new -key leaf.key -subj /CN=leaf -outform DER", "", request, certificate},
		{"openssl pkey -in leaf.key -outform DER", "", privateKey, publicKey},
	} {
		load := func(converted bool) (err error) {
			paths := map[kind]string{certificate: "leaf.pem", privateKey: "leaf.key", c.wanted: path}
			if converted {
				paths[c.wanted] = map[kind]string{certificate: "cert.pem", privateKey: "key.pem", publicKey: "public.pem"}[c.wanted]
			}
			if c.wanted == publicKey {
				_, err = ReadPublicKeys(paths[publicKey])
			} else {
				_, err = ReadKeyPair(paths[certificate], paths[privateKey])
			}
			return err
		}
		shell(t, "rm -f cert.pem key.pem; "+c.script+" > "+quoted)
		err := load(false)
		if err == nil || !strings.HasPrefix(err.Error(), path+" holds "+string(c.is)) {
			t.Fatalf("%s: got %v", c.script, err)
		}
		_, command, _ := strings.Cut(err.Error(), "with: ")
		shell(t, command+c.answers)
		if err := load(true); err != nil {
			t.Errorf("after %s: %v", command, err)
		}
	}
}

func TestAnErrorSaysWhatIsWrongWithAPair(t *testing.T) {
	inFolderOfFiles(t)
	for script, want := range map[string]string{
		"cp leaf.key c; cp chain.pem k":           "swapped",
		"cp middle.key k":                         "the private key in k does not match the certificate in c",
		"cp leaf.pem k":                           "k should hold a private key, but holds a certificate",
		"openssl pkey -in leaf.key -pubout > k":   "but holds a public key",
		"(cat leaf.pem; head -3 middle.pem) > c":  "it has no END line",
		"sed 3d leaf.key > k":                     "the PRIVATE KEY on line 1 is damaged",
		": > c":                                   "nothing in PEM or DER form",
		`printf '\376\355\376\355\0\0\0\2' > c`:   "keytool",
		"sed 's/PRIVATE/OPENSSH &/' leaf.key > k": "the OPENSSH PRIVATE KEY on line 1 is damaged",
	} {
		shell(t, "cp chain.pem c; cp leaf.key k; "+script)
		if _, err := ReadKeyPair("c", "k"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v; want %q", script, err, want)
		}
	}
}

func TestABundleTrustsOnlyItsSoundEntries(t *testing.T) {
	inFolderOfFiles(t)
	for script, skipped := range map[string]int{
		"sed 3d middle.pem":                                 1,
		"head -3 middle.pem":                                1,
		"sed 's/^/# /' middle.pem":                          0,
		"sed '1s/^/#/' middle.pem":                          0,
		"sed '1s/^/old /' middle.pem":                       1,
		"openssl x509 -in middle.pem -addreject clientAuth": 1,
		"openssl x509 -in middle.pem -addtrust serverAuth":  1,
	} {
		shell(t, "("+script+"; openssl x509 -in ca.pem -addtrust clientAuth) > bundle")
		got, err := ReadAuthorities("bundle", ForClients)
		if err != nil || len(got.Certificates) != 1 || got.Certificates[0].Subject.CommonName != "ca" || len(got.Skipped) != skipped {
			t.Errorf("%s: got %d certificates, %v, %v", script, len(got.Certificates), got.Skipped, err)
		}
	}
}

func FuzzAnyFileGivesKeysOrAnError(f *testing.F) {
	f.Add([]byte("-----BEGIN PUBLIC KEY-----\nMCowBQYDK2VwAyEA" + strings.Repeat("A", 43) + "=\n-----END PUBLIC KEY-----\n"))
	f.Add([]byte("-----BEGIN TRUSTED CERTIFICATE-----MAAwAA==-----END TRUSTED CERTIFICATE-----"))
	f.Add([]byte("\x30\x03\x06\x01\x2a"))
	path := f.TempDir() + "/file"
	f.Fuzz(func(t *testing.T, saved []byte) {
		if err := os.WriteFile(path, saved, 0o600); err != nil {
			t.Fatal(err)
		}
		keys, err := ReadPublicKeys(path)
		if err == nil && len(keys) == 0 || err != nil && !strings.HasPrefix(err.Error(), path) || errors.Is(err, ErrUnknown) && parse(saved) != nil {
			t.Fatalf("got %v, %v", keys, err)
		}
	})
}
