package accountimport

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"
	"golang.org/x/text/encoding/unicode"

	"github.com/heirmq/heirmq/internal/access/account"
	"github.com/heirmq/heirmq/internal/access/auth"
)

// The scripts write these as SALT, DIGEST and HASH.
const (
	salt = "c2FsdHNhbHRzYWx0"
	hash = "$7$101$" + salt + "$" + digest

	digest = "ZGlnZXN0ZGlnZXN0ZGlnZXN0ZGlnZXN0ZGlnZXN0ZGlnZXN0ZGlnZXN0ZGlnZXN0ZGlnZXN0ZGlnZXN0ZGlnZQ=="
)

func convertDynsecText(text string) (*Result, error) {
	file, err := parseDynsecFile("dynsec", text)
	if err != nil {
		return nil, err
	}
	c := newConversion()
	return c.finish(c.convertDynsec("dynsec", file))
}

func describe(r *Result) string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(r.Roles)) {
		fmt.Fprintf(&text, "role %s\n", name)
		for _, rule := range r.Roles[name].Rules {
			if rule.Deny != "" {
				fmt.Fprintf(&text, "  deny %s %s\n", rule.Deny, rule.Topic)
			} else {
				fmt.Fprintf(&text, "  allow %s %s\n", rule.Allow, rule.Topic)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.Accounts)) {
		a := r.Accounts[name]
		fmt.Fprintf(&text, "account %s %v", name, a.Roles)
		if a.Hash != "" {
			text.WriteString(" " + strings.Replace(a.Hash, hash, "HASH", 1))
		}
		if a.ClientID != "" {
			text.WriteString(" client=" + a.ClientID)
		}
		if a.Disabled {
			text.WriteString(" disabled")
		}
		text.WriteString("\n")
	}
	for _, note := range r.Notes {
		fmt.Fprintf(&text, "%s: %s\n", note.Kind, note)
	}
	return text.String()
}

// checkValid fails for what a broker would refuse.
func checkValid(t *testing.T, r *Result) {
	t.Helper()
	for name, role := range r.Roles {
		if account.CheckName(name) != nil || role.Check() != nil {
			t.Fatalf("the role %q is not valid: %v", name, role.Check())
		}
	}
	for name, a := range r.Accounts {
		if _, err := auth.NewAccount(a); err != nil || account.CheckName(name) != nil || a.Check() != nil {
			t.Fatalf("the account %q is not valid: %+v", name, a)
		}
		for _, role := range a.Roles {
			if _, found := r.Roles[role]; !found {
				t.Fatalf("%q has the role %q, which does not exist", name, role)
			}
		}
	}
}

// convertScript takes files that each follow a line such as "-- acl", and saves them with save.
func convertScript(t *testing.T, script string, save func(string) string) string {
	folder := t.TempDir()
	var files Files
	paths := map[string]*string{"passwords": &files.Passwords, "acl": &files.ACL, "dynsec": &files.DynamicSecurity}
	script = strings.NewReplacer("HASH", hash, "SALT", salt, "DIGEST", digest, "<NBSP>", "\u00a0").Replace(script)
	for _, part := range strings.Split("\n"+script, "\n-- ")[1:] {
		name, text, _ := strings.Cut(part, "\n")
		*paths[name] = filepath.Join(folder, name)
		if err := os.WriteFile(*paths[name], []byte(save(text+"\n")), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	outcome := ""
	if result, err := Convert(files); err != nil {
		outcome = "error: " + err.Error() + "\n"
	} else {
		checkValid(t, result)
		outcome = describe(result)
	}
	return strings.ReplaceAll(outcome, folder+string(filepath.Separator), "")
}

func TestScripts(t *testing.T) {
	t.Parallel()
	datadriven.Walk(t, "testdata/scripts", func(t *testing.T, path string) {
		datadriven.RunTest(t, path, func(t *testing.T, script *datadriven.TestData) string {
			outcome := convertScript(t, script.Input, func(text string) string { return text })
			onWindows := convertScript(t, script.Input, func(text string) string {
				saved, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(text, "\n", " \r\n"))
				return saved
			})
			if onWindows != outcome {
				t.Errorf("%s: saved as UTF-16 with CRLF, the files give:\n%s", script.Pos, onWindows)
			}
			return outcome
		})
	})
}

func TestLongListsAreSplitAmongRoles(t *testing.T) {
	t.Parallel()
	var acl strings.Builder
	acl.WriteString("user ann\n")
	for i := range 2*account.MaxRules + 1 {
		fmt.Fprintf(&acl, "topic read meter/%d/#\n", i)
	}
	acl.WriteString("topic deny meter/+/key\n")
	result, err := Convert(Files{ACL: writeACL(t, acl.String())})
	if err != nil {
		t.Fatal(err)
	}
	checkValid(t, result)
	if got := result.Accounts["ann"].Roles; !slices.Equal(got, []string{"user-ann", "user-ann-2", "user-ann-3"}) {
		t.Errorf("the roles are %q", got)
	}
	if !result.allows(question{user: "ann", topic: "meter/2000/a"}) || result.allows(question{user: "ann", topic: "meter/2000/key"}) {
		t.Error("the last grant or the denial is lost")
	}
}

func TestAClientWithTooManyRolesGetsOne(t *testing.T) {
	t.Parallel()
	var roles, links []string
	for i := range account.MaxRolesEach + 1 {
		roles = append(roles, fmt.Sprintf(`{"rolename":"line-%d","acls":[{"acltype":"publishClientSend","topic":"line/%[1]d","allow":true}]}`, i))
		links = append(links, fmt.Sprintf(`{"rolename":"line-%d"}`, i))
	}
	result, err := convertDynsecText(fmt.Sprintf(`{"roles":[%s],"clients":[{"username":"ann","roles":[%s]}]}`, strings.Join(roles, ","), strings.Join(links, ",")))
	if err != nil {
		t.Fatal(err)
	}
	checkValid(t, result)
	if held := result.Accounts["ann"].Roles; len(held) != 1 || len(result.Roles[held[0]].Rules) != len(roles) {
		t.Errorf("got\n%s", describe(result))
	}
}

func TestALongDenialIsWidenedAndALongGrantLeftOut(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("/level", 200)
	result, err := Convert(Files{ACL: writeACL(t, "user ann\ntopic read a/#\ntopic deny a"+long+"\ntopic read b"+long)})
	if err != nil {
		t.Fatal(err)
	}
	checkValid(t, result)
	for name, want := range map[string]bool{"a/level": true, "a" + long: false, "b" + long: false} {
		if q := (question{user: "ann", topic: name}); result.allows(q) != want || result.notesLossOf(q) == want {
			t.Errorf("%.20s: want %v, and a note if not", name, want)
		}
	}
}

func TestWorkPastTheLimitIsRefused(t *testing.T) {
	t.Parallel()
	c := newConversion()
	c.stepsLeft = 3 * stepsPerRule
	path := writeACL(t, "user ann\ntopic read a/b\npattern deny a/#\npattern read +/c\npattern read +/d\n")
	if _, err := c.finish(c.convertFiles("", path)); err == nil || !strings.Contains(err.Error(), "too many rules") {
		t.Errorf("got %v", err)
	}
}

func FuzzDynamicSecurity(f *testing.F) {
	f.Add(`{"clients":[{"username":"ann","clientid":"a","encoded_password":"` + hash + `","roles":[{"rolename":"r","priority":1},{"rolename":"s"}]}],
		"groups":[{"groupname":"g","roles":[{"rolename":"s"}],"clients":[{"username":"ann"}]}],"anonymousGroup":"g",
		"roles":[{"rolename":"r","acls":[{"acltype":"subscribePattern","topic":"a/%u/#","allow":true},{"acltype":"publishClientReceive","topic":"+/b%c"}]},
		{"rolename":"s","acls":[{"acltype":"subscribeLiteral","topic":"$share/g/a/+","allow":true},{"acltype":"publishClientSend","topic":"$x/ "}]}],
		"defaultACLAccess":{"publishClientReceive":true,"publishClientSend":true}}`)
	f.Add(`{"clients":[{"username":"ann","password":"` + digest + `","salt":"` + salt + `","iterations":101}],
		"roles":[{"rolename":" r","acls":[{"acltype":"subscribePattern","topic":"+/ a/"},{"acltype":"subscribePattern","topic":"#","allow":true}]}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		if result, err := convertDynsecText(text); err == nil {
			checkValid(t, result)
		}
	})
}
