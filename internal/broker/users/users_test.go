package users

import "testing"

func TestAUserIsListedWhileItHasAConnection(t *testing.T) {
	var table Table[int]
	table.Add("", "anonymous", 1)
	table.Add("ann", "a", 2)
	table.Add("ann", "b", 3)
	table.Remove("ann", "a", 2)
	if got := table.Of("ann").Keys(); len(got) != 1 || got[0] != "b" {
		t.Errorf("the connections are %q", got)
	}
	if table.Remove("ann", "b", 3); table.Of("ann") != nil || table.Of("") != nil {
		t.Error("somebody is still listed")
	}
}

func TestRemovingAnOldSessionLeavesTheNewOne(t *testing.T) {
	var table Table[int]
	table.Add("ann", "a", 1)
	table.Add("ann", "a", 2)
	table.Remove("ann", "a", 1)
	if got, _ := table.Of("ann").Get("a"); got != 2 {
		t.Errorf("session %d is listed", got)
	}
}
