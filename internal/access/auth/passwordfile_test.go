package auth

import (
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/argon2"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

func sha512Hash(password, salt string) string {
	digest := sha512.Sum512([]byte(password + salt))
	return "$6$" + base64.StdEncoding.EncodeToString([]byte(salt)) + "$" + base64.StdEncoding.EncodeToString(digest[:])
}

func argonHash(password string, encoding *base64.Encoding) string {
	salt := []byte("sixteen bytes ..")
	digest := argon2.IDKey([]byte(password), salt, 2, 64, 1, 32)
	return "$argon2id$v=19$m=64,t=2,p=1$" + encoding.EncodeToString(salt) + "$" + encoding.EncodeToString(digest)
}

func TestPasswordFilesAsPeopleSaveThem(t *testing.T) {
	const secret = "blåbær: 1"
	text := "zoë:" + sha512Hash(secret, "twelve bytes") + "\n\n# the night shift\n" +
		"long salt:" + sha512Hash(secret, strings.Repeat("s", 64)) + "\n" +
		"pbkdf2 : " + must(newHash([]byte(secret))) + "\n" +
		"argon:" + argonHash(secret, base64.RawStdEncoding) + "\n" +
		"padded:" + argonHash(secret, base64.StdEncoding) + "\n"
	for name, saved := range savedForms(text) {
		t.Run(name, func(t *testing.T) {
			path, link := writeFile(t, saved), filepath.Join(t.TempDir(), "link")
			check(t, os.Chmod(path, 0o400))
			check(t, os.Symlink(path, link))
			policy := load(t, Settings{PasswordFile: link})
			for _, user := range []string{"zoë", "long salt", "pbkdf2", "argon", "padded"} {
				for range 2 { // the second time, the right password is remembered
					expectRefusal(t, policy, password(user, secret+" "), packet.BadUserNameOrPassword)
					expectRefusal(t, policy, password(user, ""), packet.BadUserNameOrPassword)
					expectUser(t, policy, password(user, secret), user)
				}
			}
			// Its decoy has this very password.
			expectRefusal(t, policy, password("stranger", secret), packet.BadUserNameOrPassword)
		})
	}
}

// A fixed string pins the order of the parameters, which a round trip would not.
func TestAKnownArgonHash(t *testing.T) {
	hash, err := parseHash("$argon2id$v=19$m=256,t=2,p=2$c29tZXNhbHQ$bQk8UB/VmZZF4Oo79iDXuL5/0ttZwg2f/5U52iv1cDc")
	check(t, err)
	if !hash.matches([]byte("password")) || hash.matches([]byte("Password")) {
		t.Error("the hash does not tell its password from another")
	}
}

func TestAWrongPasswordLineLetsNobodyInAndIsNamedButNotQuoted(t *testing.T) {
	good := must(newHash([]byte("secret")))
	tail := strings.TrimPrefix(good, fmt.Sprintf("$7$%d", newIterations))
	for line, want := range map[string]string{
		"hunter2":                        "USER:HASH",
		" :" + good:                      "USER:HASH",
		":" + good:                       "lets nobody in",
		"bob:hunter2":                    "heirmq passwd",
		"bob:":                           "heirmq passwd",
		"bob:$2y$10$hunter2":             "heirmq passwd",
		"ann:!":                          "password on line 1 still holds",
		"bob:!" + good:                   "heirmq passwd",
		" #bob:" + good:                  "indented",
		"bob\xe9:" + good:                "not UTF-8",
		"bob\u00a0:" + good:              "unusual space",
		"\ufeffbob:" + good:              "invisible",
		"\x00\x00bob:" + good:            "NUL",
		"bob:" + good + "\x00":           "NUL",
		"# hunter2\rbob:" + good:         "lone CR",
		"bob:" + good[:len(good)-1]:      "digest",
		"bob:" + good[:len(good)-10]:     "digest",
		"bob:" + good + " # hunter2":     "digest",
		"bob:$6$!!!!$hunter2":            "salt",
		"bob:$7$0" + tail:                "iterations",
		"bob:$7$hunter2" + tail:          "iterations",
		"bob:$7$2000001" + tail:          "iterations",
		"bob:$argon2id$v=16$m=64" + tail: "version",

		"bob:$argon2id$v=19$m=64,t=0,p=1" + tail:          "at least 1",
		"bob:$argon2id$v=19$m=64,t=1,p=1,k=2" + tail:      "m=KIB",
		"bob:$argon2id$v=19$m=262145,t=1,p=1" + tail:      "over the limit",
		"bob:$argon2id$v=19$m=65536,t=65536,p=1" + tail:   "over the limit",
		"bob:$argon2id$v=19$m=64,t=1,p=256" + tail:        "over the limit",
		"bob:$argon2id$v=19$m=64,t=1,p=1$c29tZXNhbHQ$AAA": "digest",
	} {
		path := writeFile(t, "ann:"+good+"\n\n"+line+"\n")
		policy, logged := loadLogged(t, Settings{PasswordFile: path})
		expectUser(t, policy, password("ann", "secret"), "ann")
		for _, user := range []string{"bob", "#bob"} {
			expectRefusal(t, policy, password(user, "secret"), packet.BadUserNameOrPassword)
			expectRefusal(t, policy, password(user, "hunter2"), packet.BadUserNameOrPassword)
		}
		message := logged()
		if !strings.Contains(message, "file="+path+" line=3 ") || !strings.Contains(message, want) {
			t.Errorf("%q: the log is %q, want %q", line, message, want)
		}
		if strings.Contains(message, "hunter2") || strings.Contains(message, tail[:12]) {
			t.Errorf("%q quotes a secret", message)
		}
	}
	missing := filepath.Join(t.TempDir(), "missing")
	expectLoadError(t, Settings{PasswordFile: missing}, missing)
}

func TestADoubtfulPasswordLineLetsItsUserInWithAWarning(t *testing.T) {
	good := sha512Hash("secret", "twelve bytes")
	for text, want := range map[string]string{
		"ann:" + good + ":hunter2":                               "is ignored",
		"ann:" + good + ";":                                      "stray",
		"ann:" + good + "$hunter2":                               "stray",
		"ann:" + good[1:]:                                        "stray",
		"ann:hunter2\nann:" + good:                               "lets nobody in",
		"ann:" + sha512Hash("hunter2", "salt") + "\nann:" + good: "also on line 1",
	} {
		policy, logged := loadLogged(t, Settings{PasswordFile: writeFile(t, text)})
		expectUser(t, policy, password("ann", "secret"), "ann")
		expectRefusal(t, policy, password("ann", "hunter2"), packet.BadUserNameOrPassword)
		if log := logged(); !strings.Contains(log, want) || strings.Contains(log, "hunter2") || strings.Contains(log, good[3:15]) {
			t.Errorf("%q: the log is %q, want %q and no secret", text, log, want)
		}
	}
}

func TestALockedUserIsNotLeftToTheLoginHook(t *testing.T) {
	file := must(readPasswordFile(writeFile(t, "ann:!\nbob:\ncy:plain\n"), slog.New(slog.DiscardHandler)))
	for user, want := range map[string]bool{"ann": true, "bob": true, "cy": true, "stranger": false} {
		if known, matches := file.check(user, []byte("plain")); known != want || matches {
			t.Errorf("%s: known is %v, and matches %v", user, known, matches)
		}
	}
}

func TestManyDoubtfulLinesDoNotFloodTheLog(t *testing.T) {
	_, logged := loadLogged(t, Settings{PasswordFile: writeFile(t, strings.Repeat("no colon\n", 5000))})
	if log := logged(); strings.Count(log, "\n") != maxWarnings+1 || !strings.Contains(log, "count=4990") {
		t.Errorf("the log is %.2000q", log)
	}
}

func TestOnlyARepeatedRightPasswordSkipsTheHash(t *testing.T) {
	file := must(readPasswordFile(passwordsOf(t, "ann"), slog.New(slog.DiscardHandler)))
	hash, hashes := &file.users["ann"].hash, 0
	derive := hash.derive
	hash.derive = func(password, salt []byte, size int) []byte {
		hashes++
		return derive(password, salt, size)
	}
	for _, step := range []struct {
		user, password string
		hashes         int
	}{
		{"ann", "guess", 1}, {"stranger", "guess", 1}, {"ann", "ann-secret", 1},
		{"ann", "ann-secret", 0}, {"ann", "guess", 1}, {"stranger", "ann-secret", 1},
	} {
		hashes = 0
		if file.check(step.user, []byte(step.password)); hashes != step.hashes {
			t.Errorf("%+v: hashed %d times", step, hashes)
		}
	}
}
