package auth

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

func TestEditingKeepsOtherLines(t *testing.T) {
	zoe := "zoë:" + sha512Hash("old", "twelve bytes")
	newHashes := regexp.MustCompile(`\$7\$\S+`)
	for _, form := range []string{"clean", "CRLF", "BOM", "UTF-16", "no last newline"} {
		path := writeFile(t, savedForms("ann:plain\n# ann: on leave\n\nanna:other\nann:again\n" + zoe + "\n")[form])
		check(t, SetPassword(path, "ann", []byte("one")))
		check(t, SetPassword(path, "night shift", []byte("two")))
		check(t, DeletePassword(path, "anna"))

		want := "ann:NEW\n# ann: on leave\n\n" + zoe + "\nnight shift:NEW\n"
		if got := newHashes.ReplaceAllString(string(must(os.ReadFile(path))), "NEW"); got != want {
			t.Errorf("%s: got %q, want %q", form, got, want)
		}
		policy := load(t, Settings{PasswordFile: path})
		expectUser(t, policy, password("ann", "one"), "ann")
		expectUser(t, policy, password("night shift", "two"), "night shift")
		expectUser(t, policy, password("zoë", "old"), "zoë")
		expectRefusal(t, policy, password("anna", "other"), packet.BadUserNameOrPassword)
	}
}

func TestARefusedEditChangesNothing(t *testing.T) {
	path := passwordsOf(t, "ann")
	before := string(must(os.ReadFile(path)))
	for _, user := range []string{"", "a:b", "a\nroot", "a\rb", "a\x00", "#a", " a", "a ", "a\u00a0", "\uFEFFa", "\xff", strings.Repeat("a", 65_536)} {
		if SetPassword(path, user, []byte("secret")) == nil {
			t.Errorf("user %.20q was taken", user)
		}
	}
	for _, size := range []int{0, 65_536} {
		if SetPassword(path, "ann", make([]byte, size)) == nil {
			t.Errorf("a password of %d bytes was taken", size)
		}
	}
	if err := DeletePassword(path, "bob"); !errors.Is(err, ErrNoSuchUser) {
		t.Errorf("deleting an unknown user: %v", err)
	}
	if err := DeletePassword(path+".missing", "ann"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("deleting from a missing file: %v", err)
	}
	if err := SetPassword(filepath.Join(path+".missing", "file"), "ann", []byte("secret")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing folder: %v", err)
	}
	if files := must(os.ReadDir(filepath.Dir(path))); len(files) != 1 || string(must(os.ReadFile(path))) != before {
		t.Errorf("the file changed, or the folder holds others: %v", files)
	}
}

func TestEditingAnOldFileDamagesNoOtherLine(t *testing.T) {
	old := sha512Hash("old", "twelve bytes")
	const others = "# caf\xe9\nno colon\nzo\xeb:OLD\nbob:OLD:Bob \x96 nights\nlocked:!\n#ann:OLD\n"
	const saved = "ann:OLD:Ann\n" + others + " ann :OLD\n:ann::OLD\nann:OLD\rcy:OLD\n\x1a\x00\x00"
	newHashes := regexp.MustCompile(`\$7\$\S+`)
	expect := func(path, want string) {
		t.Helper()
		got := strings.ReplaceAll(newHashes.ReplaceAllString(string(must(os.ReadFile(path))), "NEW"), old, "OLD")
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
		policy := load(t, Settings{PasswordFile: path})
		expectRefusal(t, policy, password("ann", "old"), packet.BadUserNameOrPassword)
		expectUser(t, policy, password("bob", "old"), "bob")
	}

	path := writeFile(t, strings.ReplaceAll(saved, "OLD", old))
	check(t, SetPassword(path, "ann", []byte("new")))
	check(t, SetPassword(path, "dee", []byte("new")))
	expect(path, "ann:NEW\n"+others+"#cy:OLD\ndee:NEW\n")

	path = writeFile(t, strings.ReplaceAll(saved, "OLD", old))
	check(t, DeletePassword(path, "ann"))
	expect(path, others+"#cy:OLD\n")
	if err := DeletePassword(path, ""); !errors.Is(err, ErrNoSuchUser) {
		t.Errorf("deleting the empty name: %v", err)
	}
}
