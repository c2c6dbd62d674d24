package auth

import (
	"bytes"
	"cmp"
	"log/slog"
	"regexp"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/mqtt/topic"
	"github.com/heirmq/heirmq/internal/textfile"
)

var (
	plainACLLine = regexp.MustCompile(`^(?:user[ \t]+(.+)|(topic|pattern)[ \t]+(?:(read|write|readwrite|deny)[ \t]+)?(.+))$`)
	passwordLine = regexp.MustCompile(`^:*([^:]+):[^$]*\$(?:6|7\$\d+|argon2id\$+v=19\$+m=\d+,t=\d+,p=\d+)\$+([\w+/]+)=*\$+([\w+/]+)=*\$*[\s\pZ\v\x{85}:]*$`)
)

// FuzzFiles reads text as an ACL, a password and a key file. Whichever takes it
// with no warning must have understood it as a plain reading of its lines does.
func FuzzFiles(f *testing.F) {
	digest := strings.Repeat("A", 86)
	f.Add("topic a\nuser u\r\ntopic read a/#\n# note\ntopic deny a/b c\npattern write +/%c-%u/#\n", "a/c-u")
	f.Add("user u\ntopic\tdeny\npattern $SYS/%c", "$SYS/c")
	f.Add("a:$6$c2FsdA==$"+digest+"==\n b :$7$101$c2FsdA==$"+digest+"==\nc:$argon2id$v=19$m=8,t=1,p=1$c2FsdA$"+digest[:22], "")
	f.Add(hmacSecret+"\n", "")
	f.Add("-----BEGIN PUBLIC KEY-----\n  MCowBQYDK2VwAyEA"+digest[:43]+"=\n-----END PUBLIC KEY-----\n", "")
	f.Fuzz(func(t *testing.T, saved, name string) {
		path := writeFile(t, saved)
		text, _ := textfile.ReadLenient(path, maxListBytes)
		var lines []string
		for line := range strings.Lines(text) {
			if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
				lines = append(lines, line)
			}
		}
		var warnings bytes.Buffer
		log := slog.New(slog.NewTextHandler(&warnings, nil))
		if file, err := readACLFile(path, log); err == nil && warnings.Len() == 0 {
			checkACLFile(t, file, lines, name)
		}
		warnings.Reset()
		if file, err := readPasswordFile(path, log); err != nil {
			t.Fatalf("Mosquitto starts on any password file, but %q gives %v", saved, err)
		} else if warnings.Len() == 0 {
			checkPasswordFile(t, file, lines)
		}
		if file, err := readKeyFile(path); err == nil {
			text := must(textfile.Read(path, maxListBytes))
			secret, isSecret := file.keys.Keys[0].([]byte)
			if isSecret != (file.algorithms[0] == "HS256") || isSecret && strings.Contains(text, "-----BEGIN") ||
				isSecret && (string(secret) != strings.TrimSpace(text) || len(secret) < minSecretBytes) {
				t.Fatalf("%q gives the keys %v for %v", text, file.keys.Keys, file.algorithms)
			}
		}
	})
}

func checkACLFile(t *testing.T, file *aclFile, lines []string, name string) {
	for _, user := range []string{"", "u"} {
		var rules []modelRule
		section, names := "", []string{name}
		for _, line := range lines {
			switch parts := plainACLLine.FindStringSubmatch(line); {
			case parts == nil:
				t.Fatalf("the line %q was accepted", line)
			case parts[1] != "":
				section = parts[1]
			case parts[2] == "pattern" || section == user:
				rules = append(rules, modelRule{parts[2], cmp.Or(parts[3], "readwrite"), parts[4]})
				names = append(names, strings.NewReplacer("+", "x", "#", "y", "%c", "c", "%u", user).Replace(parts[4]))
			}
		}
		rights := (&Policy{acl: file, trustUserNames: true}).Rights("c", user)
		for _, name := range names {
			for _, a := range []Action{Read, Write} {
				if topic.CheckName(name, maxRuleLevels) == nil && (rights.Check(a, name) == Allow) != modelAllows(rules, "c", user, a, name) {
					t.Fatalf("user %q, %v %q: got %v from %q", user, a, name, rights.Check(a, name), lines)
				}
			}
		}
	}
}

func checkPasswordFile(t *testing.T, file *passwordFile, lines []string) {
	if len(file.users) != len(lines) {
		t.Fatalf("%d users come of %q", len(file.users), lines)
	}
	for _, line := range lines {
		parts := passwordLine.FindStringSubmatch(line)
		if parts == nil {
			t.Fatalf("the line %q was accepted", line)
		}
		entry := file.users[strings.TrimSpace(parts[1])]
		if entry == nil || !bytes.Equal(entry.hash.salt, must(decodeBase64(parts[2]))) ||
			!bytes.Equal(entry.hash.digest, must(decodeBase64(parts[3]))) || len(entry.hash.digest) < minDigestBytes {
			t.Fatalf("the line %q gives %+v", line, entry)
		}
	}
}
