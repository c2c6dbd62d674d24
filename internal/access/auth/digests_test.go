package auth

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/access/agreement"
)

func digestsOf(t *testing.T, settings Settings) agreement.Digests {
	t.Helper()
	digests := make(agreement.Digests)
	settings.TrustUserNames = true
	load(t, settings).AddDigests(digests)
	return digests
}

func TestAnACLsDigestFollowsItsMeaning(t *testing.T) {
	t.Parallel()
	of := func(text string) string {
		return digestsOf(t, Settings{ACLFile: writeFile(t, text)})[agreement.ACLFile]
	}
	const rules = "topic read ab\ntopic read ac/#\nuser ann\ntopic a/+\nuser bob\ntopic deny b\npattern write d/%c\n"
	forms := savedForms(rules)
	delete(forms, "trailing spaces") // It has a no-break space, which is part of a name.
	forms["reordered"] = "# new\ntopic read ac/#\ntopic read ab\npattern write d/%c\nuser bob\ntopic deny b\nuser eve\nuser ann\ntopic write a/+\ntopic read a/+\n"
	for name, text := range forms {
		if of(text) != of(rules) {
			t.Errorf("%s: the digest differs", name)
		}
	}
	seen := map[string]string{of(rules): "nothing", of(""): "all", "": "the file"}
	for _, change := range [][2]string{
		{"read ab", "write ab"}, {"ab", "ad"}, {"ac/#", "ac"}, {"ann", "anna"}, {"a/+", "a/#"}, {"deny b", "b"}, {"%c", "%u"}, {"%c", "c"},
		{"user bob\n", ""}, {"pattern", "topic"},
	} {
		digest := of(strings.Replace(rules, change[0], change[1], 1))
		if other, same := seen[digest]; same {
			t.Errorf("changing %q has the digest of changing %s", change, other)
		}
		seen[digest] = change[0]
	}
}

func TestAPasswordFilesDigestNeedsItsSalts(t *testing.T) {
	t.Parallel()
	of := func(text string) string {
		return digestsOf(t, Settings{PasswordFile: writeFile(t, text)})[agreement.PasswordFile]
	}
	text := string(must(os.ReadFile(passwordsOf(t, "ann", "bob"))))
	lines := slices.Collect(strings.Lines(text))
	for _, same := range append(slices.Collect(maps.Values(savedForms(text))), lines[1]+"# staff\n"+lines[0]) {
		if of(same) != of(text) {
			t.Errorf("the digest differs for %q", same)
		}
	}
	for _, other := range []string{lines[0], text + "eve:!\n", string(must(os.ReadFile(passwordsOf(t, "ann", "bob"))))} {
		if of(other) == of(text) {
			t.Errorf("the digest is the same for %q", other)
		}
	}
	if of("eve:guess\n") != of("eve:secret\n") {
		t.Error("the digest tells of a password in plain text")
	}
}

func TestAKeyFilesDigestFollowsItsKeys(t *testing.T) {
	t.Parallel()
	of := func(text string) string {
		return digestsOf(t, Settings{JWTKeyFile: writeFile(t, text)})[agreement.JWTKeyFile]
	}
	secret := strings.Repeat("s", minSecretBytes)
	if digest := of(secret); digest != of("\ufeff"+secret+"\r\n") || digest == of(secret+"s") {
		t.Error("the digest does not follow the secret")
	}
}
