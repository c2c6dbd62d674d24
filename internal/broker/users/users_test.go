package users

import "testing"

func TestAUserIsListedWhileItHasAConnection(t *testing.T) {
	var table Table[int]
	table.Add("", "anonymous", 1)
	table.Add("ann", "a", 2)
	table.Add("ann", "b", 3)
	table.Remove("ann", "a")
	if got := table.Of("ann").Keys(); len(got) != 1 || got[0] != "b" {
		t.Errorf("the connections are %q", got)
	}
	if table.Remove("ann", "b"); table.Of("ann") != nil || table.Of("") != nil {
		t.Error("somebody is still listed")
	}
}
