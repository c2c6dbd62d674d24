package cli

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestEditingTags(t *testing.T) {
	o, _ := operate(t)
	o.run("tags", "get", "w1").shows("w1: no tags")
	o.run("tags", "set", "w1", "region=north, east", `site="a,b",c=d`).shows(`w1: region=east,north site="a,b","c=d"`)
	o.run("tags", "set", "w1", "site=x", "line=100..199").shows("w1: line=100..199 region=east,north site=x\n")
	o.run("tags", "move", "region=east", "--from=w1", "--to=w2").shows("Moved region=east from w1 to w2.")
	o.run("tags").shows("w1|line=100..199 region=north site=x\n", "w2|region=east\n")
	o.run("tags", "list", "--key=region", "--value=east").shows("w2").lacks("w1")
	o.run("tags", "rm", "w1", "site", "region=north").shows("w1: line=100..199\n")
	o.run("tags", "set", "w1", "--replace", "a=1", "a=2").shows("w1: a=1,2\n")

	o.fails(`has no value "3" for key "a"`, "tags", "rm", "w1", "a=1,3")
	o.fails(`has no key "b"`, "tags", "rm", "w1", "b")
	o.fails(`key "a": "" is not a list`, "tags", "rm", "w1", "a=")
	o.fails("has no value", "tags", "set", "w1", "region", "north")
	o.fails("--from and --to", "tags", "move", "a=1", "--to=w2")
	o.fails("south", "tags", "move", "region=south", "--from=w2", "--to=w1")
	o.fails("--value needs --key", "tags", "--value=east")
	o.run("tags", "get", "w1").shows("w1: a=1,2\n")
	o.run("tags", "rm", "w1")
	o.run("tags").lacks("w1")
}

func TestAddingAWorkerByTags(t *testing.T) {
	o, broker := operate(t)
	first, second := broker.Connect(mqtttest.V311, "w1"), broker.Connect(mqtttest.V311, "w2")
	first.Subscribe(1, "data")
	second.Subscribe(1, "data")
	o.run("tags", "keys", "w1").shows("by topic alone")
	o.run("tags", "keys", "w1", "region").shows("by tags: region")
	o.run("tags", "keys", "w2", "region")
	o.run("tags", "set", "w1", "region=north")
	o.run("tags", "set", "n", "region=north")
	o.run("tags", "set", "s", "region=south")

	north, south := broker.Connect(mqtttest.V5, "n"), broker.Connect(mqtttest.V5, "s")
	north.Publish("data", "n", 1)
	first.Take("data", "n")
	south.Publish("data", "unheard", 1)
	o.run("tags", "coverage").shows("\ns|1|", "|data|region=south").lacks("north")

	o.fails("--key", "tags", "balance", "w1", "w2")
	o.run("tags", "balance", "--key=region", "w1", "w2", "--dry-run").shows("south|-|w2", "w2|0.0%|50.0%|south", "Nothing has changed")
	o.run("tags", "get", "w2").shows("no tags")
	o.run("tags", "balance", "--key=region", "w1", "w2").shows("Moved 1 value.")
	o.run("tags", "balance", "--key=region", "w1", "w2").shows("Nothing needs to move.")
	south.Publish("data", "heard", 1)
	second.Take("data", "heard")
	first.ExpectNothing()

	o.run("tags", "keys", "w1", "--clear").shows("by topic alone")
	south.Publish("data", "all", 1)
	first.Take("data", "all")
}

func TestImportIsAllOrNothing(t *testing.T) {
	o, _ := operate(t)
	o.run("tags", "set", "kept", "a=1")
	o.run("tags", "set", "emptied", "a=1")
	const rows = "\ufeffClient ID;region\r\nw1;Zürich|north\r\nemptied;\r\n"
	o.fails("fleet.csv:4: ", "tags", "import", mqtttest.WriteFile(t, "fleet.csv", rows+";south\r\n"))
	good := mqtttest.WriteFile(t, "fleet.csv", rows)
	o.run("tags", "import", good, "--dry-run").shows("would set the tags of 1 client, and remove those of 1")
	o.run("tags").shows("emptied|a=1").lacks("w1")

	if status, stdout, stderr := o.try("tags", "import", good, "--json"); status != 0 ||
		stdout != `{"tagged":1,"cleared":1,"dry_run":false}`+"\n" || !strings.Contains(stderr, "Sending 2 clients") {
		t.Errorf("status %d, stdout %q, stderr %q", status, stdout, stderr)
	}
	o.run("tags").shows("kept|a=1", "w1|region=Zürich,north").lacks("emptied")
}

func TestImportAsksWhichColumnHoldsTheIDs(t *testing.T) {
	o, _ := operate(t, mqtttest.InMemory)
	path := mqtttest.WriteFile(t, "fleet.csv", "id,device_id,region\n1,s1,north\n")
	o.fails(`fleet.csv:1: the client id could be in "id" or in "device_id"; name the right one with --id-column`, "tags", "import", path)
	o.fails(`"device_id" or in "client"`, "tags", "import", mqtttest.WriteFile(t, "fleet.csv", "device_id,client,region\ns1,Example Ltd,north\n"))
	o.fails("add a header row", "tags", "import", mqtttest.WriteFile(t, "fleet.csv", "s1,north\ns2,south\n"))
	o.run("tags").shows("No client has tags.")
	o.run("tags", "import", path, "--id-column=device_id")
	o.run("tags").shows("s1|id=1 region=north\n")
	o.run("tags", "import", mqtttest.WriteFile(t, "fleet.csv", "Device,Region\ns1,north\n"), "--dry-run").shows(`fleet.csv:1: the client ids are taken from "Device"`)
}

func TestAnExportImportsAsTheSameTable(t *testing.T) {
	o, _ := operate(t)
	o.run("tags", "set", "=1+1", "line=007,a|b", "region=@x")
	o.run("tags", "set", "a,\"b\"\u202e", "site=Zürich")
	o.fails(".csv or .json", "tags", "export", filepath.Join(t.TempDir(), "fleet.xlsx"))
	want := o.run("tags", "--json").text

	paths := []string{
		filepath.Join(t.TempDir(), "fleet.csv"), filepath.Join(t.TempDir(), "fleet.JSON"),
		mqtttest.WriteFile(t, "piped.csv", o.run("tags", "export").text),
		mqtttest.WriteFile(t, "piped.json", o.run("tags", "export", "--json").text),
	}
	for _, path := range paths[:2] {
		o.run("tags", "export", path).shows("Wrote the tags of 2 clients")
	}
	for _, path := range paths {
		other := operatorOf(t, mqtttest.Start(t, mqtttest.InMemory).HTTP)
		other.run("tags", "import", path)
		if got := other.run("tags", "--json").text; got != want {
			t.Errorf("%s: got %s, want %s", path, got, want)
		}
	}
}
