package agreement

import (
	"fmt"
	"testing"
	"time"
)

func withACL(digest string) Files { return Files{"": {ACLFile: digest}} }

func expect(t *testing.T, table *Table, now time.Time, disputed bool, differences string) {
	t.Helper()
	if got := fmt.Sprint(table.Differences()); table.Disputed(now) != disputed || got != differences {
		t.Fatalf("disputed is %t, with %s; want %t, with %s", table.Disputed(now), got, disputed, differences)
	}
}

func TestADisputeLastsUntilEveryNodeHasAppliedTheFile(t *testing.T) {
	table, b, now := NewTable("a", withACL("old")), Run{Node: "b"}, time.Now()
	table.Hear(b, Report{Files: withACL("old")})
	expect(t, table, now, false, "[]")
	table.Hear(b, Report{Files: withACL("new"), Changing: true, Number: 1})
	expect(t, table, now, true, "[{{acl-file } [[a] [b]]}]")
	table.Begin(withACL("new"))
	table.End()
	expect(t, table, now, true, "[]")
	table.Hear(b, Report{Files: withACL("new"), Number: 2})
	expect(t, table, now, false, "[]")

	table.Hear(b, Report{Files: withACL("newer"), Changing: true, Number: 3})
	table.Hear(b, Report{Files: withACL("new"), Number: 2}) // overtaken
	expect(t, table, now, true, "[{{acl-file } [[a] [b]]}]")
	table.Hear(b, Report{Files: withACL("newer"), Number: 4})
	table.Begin(withACL("newer"))
	expect(t, table, now, true, "[]")
	table.End()
	expect(t, table, now, false, "[]")
}

func TestANodeThatIsDownIsAwaitedButNotNamed(t *testing.T) {
	table, first, second, now := NewTable("a", withACL("old")), Run{"b", 1, 1}, Run{"b", 2, 1}, time.Now()
	later := now.Add(time.Minute)
	table.Hear(first, Report{Files: withACL("new"), Number: 8})
	table.Lose(first, later)
	expect(t, table, now, true, "[]")
	table.Hear(second, Report{Files: withACL("old")})
	expect(t, table, now, false, "[]")

	table.Hear(second, Report{Files: withACL("new"), Number: 2})
	table.Lose(first, now)
	expect(t, table, now, true, "[{{acl-file } [[a] [b]]}]")
	table.Lose(second, later)
	expect(t, table, later, false, "[]")
}

func TestListenersAreComparedWhereBothHaveThem(t *testing.T) {
	table, now := NewTable("a", Files{"": {PasswordFile: "1"}, "plain": {PasswordFile: "1"}, "plc": {ACLFile: "1"}}), time.Now()
	table.Hear(Run{Node: "b"}, Report{Files: Files{"": {PasswordFile: "2"}, "plain": {PasswordFile: "2"}}})
	expect(t, table, now, false, "[{{password-file } [[a] [b]]}]")
	table.Hear(Run{Node: "c"}, Report{Files: Files{"": {PasswordFile: "2"}, "plc": {PasswordFile: "2"}}})
	expect(t, table, now, true, "[{{acl-file plc} [[a] [c]]} {{password-file } [[b c] [a]]} {{password-file plc} [[a] [c]]}]")

	tie, lone := table.Differences()[0], table.Differences()[1]
	if got := fmt.Sprint(tie.Odd("a"), tie.Odd("b"), tie.Odd("c"), lone.Odd("a"), lone.Odd("b")); got != "true false true true false" {
		t.Errorf("the odd nodes: %s", got)
	}
}
