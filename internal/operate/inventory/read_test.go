package inventory

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/heirmq/heirmq/internal/broker/tag"
)

type tags = map[string][]string

func mustSet(t testing.TB, given tags) tag.Set {
	t.Helper()
	set, err := tag.NewSet(given)
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func save(t testing.TB, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func expectTable(t *testing.T, name, text string, want map[string]tag.Set) {
	t.Helper()
	rows, _, err := Read(save(t, name, text), "", nil)
	got := map[string]tag.Set{}
	for _, row := range rows {
		got[row.Client] = row.Tags
	}
	if err != nil || len(rows) != len(want) || !maps.Equal(got, want) {
		t.Errorf("%s holding %q:\n got %v, %v\nwant %v", name, text, got, err, want)
	}
}

func TestReadGivesTheSameTableHoweverItIsSaved(t *testing.T) {
	const clean = "client,region,line\nw1,süd|east,1..5\n007,,2\ngone,,\n"
	want := map[string]tag.Set{
		"w1":   mustSet(t, tags{"region": {"east", "süd"}, "line": {"1..5"}}),
		"007":  mustSet(t, tags{"line": {"2"}}),
		"gone": {},
	}
	with := func(oldAndNew ...string) string { return strings.NewReplacer(oldAndNew...).Replace(clean) }
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(with(",", "\t", "\n", "\r\n"))
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"clean.csv":            clean,
		"UPPER.CSV":            clean,
		"bom.csv":              "\ufeff" + clean,
		"crlf.csv":             with("\n", "\r\n"),
		"cr.csv":               with("\n", "\r"),
		"utf16.txt":            wide,
		"semicolons.csv":       with(",", ";"),
		"tabs.tsv":             with(",", "\t"),
		"sep.csv":              "sep=;\r\n" + with(",", ";"),
		"sep-quoted.csv":       "\"sep=:\"\n" + with(",", ":"),
		"padded.csv":           with(",", " ,\u00a0 ", "|", " | ", "\n", " \t\n"),
		"blank-rows.csv":       "\n;;\n" + with(",", ";", "\n", "\n\n ; ;\n"),
		"empty-columns.csv":    "," + with("\n", ",,\n,"),
		"short-rows.csv":       with("gone,,\n", "gone"),
		"same-row-twice.csv":   clean + "w1,east|süd|,1..5\n",
		"guarded.csv":          with("007", "'007"),
		"id-by-position.csv":   with("client", "Device #"),
		"id-spelled.csv":       with("client", "Client-ID"),
		"id-last.csv":          "region,line, Client Id\nsüd|east,1..5,w1\n,2,007\n,,gone\n",
		"quoted.csv":           `"client"; "region";"line"` + "\n" + `"w1"; "süd|east";"1..5"` + "\n007;\"\";2\ngone\n",
		"quoted-delimiter.csv": with(",", ";", "client", `"a,b,c,d id"`),
		"object.json":          `{"w1":{"region":["süd","east"],"line":"1..5"},"007":{"line":2},"gone":null}`,
		"padded-rows.json": `[{" id ":" w1","region ":[" süd ","east\u00a0"," "],"line":" 1..5 "},
			{"id":"007 ","line":2.0,"region":" "},{"id":"gone"}]`,
		"rows.json": "\ufeff" + `[{"region":["süd","east"],"line":"1..5","id":"w1"},
			{"Client ID":"007","line":2,"region":""},{"client":"gone","line":null,"region":[]}]`,
	} {
		expectTable(t, name, text, want)
	}
}

func TestReadKeepsWhatWasMeant(t *testing.T) {
	for _, c := range []struct {
		name, text, id string
		want           tags
	}{
		{"a.csv", "id,city\na|b,'s-Hertogenbosch", "a|b", tags{"city": {"'s-Hertogenbosch"}}},
		{"a.csv", "id,path\na,C:\\new", "a", tags{"path": {`C:\new`}}},
		{"a.csv", "id,client,client_id\n1,Acme,a", "a", tags{"id": {"1"}, "client": {"Acme"}}},
		{"a.csv", "id;size\na;1,5", "a", tags{"size": {"1,5"}}},
		{"a.csv", "id,k\n'8.64E+14,[x]", "8.64E+14", tags{"k": {"[x]"}}},
		{"a.csv", "client\na", "a", nil},
		{"a.csv", "id,version\na,1.0", "a", tags{"version": {"1.0"}}},
		{"a.json", `[{"id":7.0,"line":3.0,"version":"1.0"}]`, "7", tags{"line": {"3"}, "version": {"1.0"}}},
		{"a.json", `[{"id":864000000000000123,"on":true,"k":"a|b"}]`, "864000000000000123", tags{"on": {"true"}, "k": {"a|b"}}},
	} {
		expectTable(t, c.name, c.text, map[string]tag.Set{c.id: mustSet(t, c.want)})
	}
}

func TestReadNamesTheLineAndTheCause(t *testing.T) {
	for _, c := range []struct{ name, text, place, cause string }{
		{"a.xlsx", "PK", "", "save a workbook as CSV"},
		{"a.csv", " \n", ":1", "empty"},
		{"a.csv", ",,\n", ":1", "no header"},
		{"a.csv", "id,k\na,s\xfcd\n", ":2", "not UTF-8"},
		{"a.csv", "sep=;\nid;k\na;x\n\nb;\"y\nz\"\na;y\n", ":7", `"a" is also on line 3`},
		{"a.csv", "id,k,k\n", ":1", `"k" is repeated, in columns 2 and 3`},
		{"a.csv", "device,device\n", ":1", "repeated"},
		{"a.csv", "client,k,Client\n", ":1", "repeated"},
		{"a.csv", "id,k\na,x\nid,k\n", ":3", "header row is repeated"},
		{"a.csv", "id,k\n8.64E+14,x\n", ":2", "spreadsheet has rounded"},
		{"a.csv", "id;k\na;8,9E+18\n", ":2", "spreadsheet has rounded"},
		{"a.csv", "id,k\n,x\n", ":2", "client id is empty"},
		{"a.csv", "k,id\nx\n", ":2", "client id is empty"},
		{"a.csv", "id,k\na,x,y\n", ":2", `column 3 holds "y" but has no header`},
		{"a.csv", "id,a/b\n", ":1", `column 2: the tag key "a/b"`},
		{"a.csv", "id,k\na,9..1\n", ":2", "not a valid number range"},
		{"a.csv", "id,k\na,\"x\nb,y\n", ":2", "quote"},
		{"a.csv", "id,k\na,\"[\"\"x\"\n", ":2", "begins like a list"},
		{"a.csv", "Fleet,,\nid,k,l\n", ":1", "title"},
		{"a.csv", "Fleet,2025\nclient,k\n", ":1", "title"},
		{"a.csv", "s1,north\ns2,south", ":1", "add a header row"},
		{"a.csv", "boiler,north\npump,south", ":1", "add a header row"},
		{"a.csv", "id,device_id,region\n1,s1,north", ":1", `"id" or in "device_id"; name the right one with --id-column`},
		{"a.csv", "device_id,client,region\ns1,Example Ltd,north", ":1", `"device_id" or in "client"`},
		{"a.csv", "client,device_id,region\nAcme,s1,north", ":1", `"client" or in "device_id"`},
		{"a.csv", "\ufeffclient,device_id\r\nAcme,s1\r\n", ":1", `"client" or in "device_id"`},
		{"a.csv", "Device Name;Client ID\ns1;17", ":1", `"Device Name" or in "Client ID"`},
		{"a.csv", "id,client\n1,s1", ":1", `"id" or in "client"`},
		{"a.csv", "ID,Serial No.\n1,s1", ":1", `"ID" or in "Serial No."`},
		{"a.csv", "id,pumpId\n1,s1\n2,s2", ":1", `"id" or in "pumpId"`},
		{"a.csv", "\n,Region,Device,,Line\n,north,s1,,1", ":2", `"Region" or in "Device"`},
		{"a.json", "[{\"id\":\"a\"},\n{\"id\":1,\"deviceId\":\"s1\"}]", ":2", `"id" or in "deviceId"`},
		{"a.json", `[{"id":1,"name":"s1"},{"id":2,"name":"s2"}]`, ":1", `"id" or in "name"`},
		{"a.json", `[{}]`, ":1", "needs one client id"},
		{"a.csv", "id|k\na|x\n", ":1", "only one column"},
		{"a.csv", "id,k\n" + strings.Repeat(",", maxDelimitersALine+1), ":2", "limit"},
		{"a.csv", "id,k\n" + strings.Repeat("a", maxIDBytes+1), ":2", "limit"},
		{"a.json", "7", ":1", "an inventory is"},
		{"a.json", "{\n\"a\":{\"k\":1},\n\"a\":{\"k\":2}}", ":3", "also on line 2"},
		{"a.json", "{\n\"a\":{\n\"k\":\"9..1\"\n}}", ":2", `client "a": tag "k"`},
		{"a.json", "{\"a\":{\n\"k\":\n north}}", ":3", "not JSON"},
		{"a.json", "{\"a\":{\n\"k\":[1,", ":2", "unexpected end"},
		{"a.json", "{\"a\":null\n", ":1", "unexpected end"},
		{"a.json", "{\"a\":null}\n{\"b\":null}", ":2", "after top-level value"},
		{"a.json", "\n\n [{\"id\":1} ,\n{\"k\":1}]", ":4", "needs one client id"},
		{"a.json", `[{"id":1,"k":1,"k":2}]`, ":1", "repeated"},
		{"a.json", `[{"id":1,"k":{"a":1}}]`, ":1", "flat"},
		{"a.json", `["a"]`, ":1", "a row is an object"},
	} {
		path := save(t, c.name, c.text)
		got, _, err := Read(path, "", nil)
		if got != nil || err == nil || !strings.HasPrefix(err.Error(), path+c.place+": ") ||
			!strings.Contains(strings.TrimPrefix(err.Error(), path), c.cause) {
			t.Errorf("%.60q gave %v, %v; want %s and %q", c.text, got, err, c.place, c.cause)
		}
	}
}

func TestReadSaysWhatMayNotBeMeant(t *testing.T) {
	for _, c := range []struct{ name, text, place, want string }{
		{"a.csv", "device_id,region\ns1,north", ":1", `taken from "device_id", starting with "s1"`},
		{"a.csv", "id,pump\n17,s1\n4,s2", ":1", `taken from "id", starting with "17"`},
		{"a.csv", "pump,client\ns1,Acme", ":1", `taken from "client", starting with "Acme"`},
		{"a.json", `[{"client":"Example Ltd","pump":"s1"}]`, ":1", `starting with "Example Ltd"`},
		{"a.csv", "id,name,site_id\ns1,Boiler,4\ns2,Pump,5", "", ""},
		{"a.csv", "id,client_id,serial\n1,s1,X1", "", ""},
		{"a.json", "{\"a\":null,\n\"b\":{\"k\":[\"x\",\" north \"]},\n\"c \":null}", ":2", `" north " keeps the space`},
		{"a.json", `{"a":{"k":"x "}}`, ":1", `"x " keeps the space`},
		{"a.json", `{" a":null}`, ":1", `" a" keeps the space`},
		{"a.csv", "Region,Client ID\nnorth,s1", "", ""},
		{"a.json", `{"a":{"k":"north east"}}`, "", ""},
		{"a.json", `[{"id":"a","k":" north "}]`, "", ""},
	} {
		path := save(t, c.name, c.text)
		_, notes, err := Read(path, "", nil)
		if err != nil || len(notes) != min(len(c.want), 1) ||
			c.want != "" && (!strings.HasPrefix(notes[0], path+c.place+": ") || !strings.Contains(notes[0], c.want)) {
			t.Errorf("%q gave %q, %v; want %s and %q", c.text, notes, err, c.place, c.want)
		}
	}
}

func TestReadTakesTheIDColumnThatIsNamed(t *testing.T) {
	want := []tag.Row{{Client: "s1", Tags: mustSet(t, tags{"id": {"1"}, "client": {"Acme"}})}}
	for name, text := range map[string]string{
		"a.csv":  "id,Device ID,client\n1,s1,Acme",
		"a.json": `[{"id":1,"device_id":"s1","client":"Acme"}]`,
	} {
		path := save(t, name, text)
		if got, notes, err := Read(path, "device_id", nil); err != nil || notes != nil || !slices.Equal(got, want) {
			t.Errorf("%s gave %v, %q, %v", name, got, notes, err)
		}
		if _, _, err := Read(path, "serial", nil); err == nil || !strings.Contains(err.Error(), `"serial", which is not among`) {
			t.Errorf("%s gave %v for a column that it lacks", name, err)
		}
	}
	if _, _, err := Read(save(t, "a.json", `{"s1":null}`), "id", nil); err == nil {
		t.Error("a column was taken for a file that has none")
	}
}

func TestAnExportsKeysAreNotTakenForItsIDs(t *testing.T) {
	keys, set := []string{"device_id", "id", "serial"}, mustSet(t, tags{"device_id": {"d"}, "id": {"1"}, "serial": {"s"}})
	var text strings.Builder
	writer := NewWriter(&text, FormatCSV, keys)
	if err := errors.Join(writer.Write("a", set), writer.Close()); err != nil {
		t.Fatal(err)
	}
	resaved, stored := strings.ReplaceAll(text.String(), "\n", "\r\n"), "\ufeffclient,device_id,id,serial\na,d,1,s\n"
	for _, file := range []string{text.String(), resaved, stored} {
		expectTable(t, "a.csv", file, map[string]tag.Set{"a": set})
	}
}

func TestReadRefusesAHugeFile(t *testing.T) {
	path := save(t, "a.csv", "")
	if err := os.Truncate(path, MaxFileBytes+1); err != nil {
		t.Fatal(err)
	}
	if _, _, err := Read(path, "", nil); err == nil || !strings.Contains(err.Error(), "limit") {
		t.Errorf("got %v", err)
	}
}

func saveFleet(t testing.TB, format Format, count int) string {
	var text strings.Builder
	writer := NewWriter(&text, format, []string{"line", "region"})
	for i := range count {
		set := mustSet(t, tags{"line": {fmt.Sprint(i % 20)}, "region": {fmt.Sprint("region-", i%1000)}})
		if err := writer.Write(fmt.Sprint("sensor-", i), set); err != nil {
			t.Fatal(err)
		}
	}
	if err := writer.Close(); err != nil {
		t.Fatal(err)
	}
	return save(t, "fleet."+string(format), text.String())
}

func TestReadReportsProgress(t *testing.T) {
	for _, format := range []Format{FormatCSV, FormatJSON} {
		var reports []int
		_, _, err := Read(saveFleet(t, format, 20_001), "", func(rows int) { reports = append(reports, rows) })
		if err != nil || !slices.Equal(reports, []int{10_000, 20_000, 20_001}) {
			t.Errorf("%s: reports %v, %v", format, reports, err)
		}
	}
}

func BenchmarkReadMillionRows(b *testing.B) {
	for _, format := range []Format{FormatCSV, FormatJSON} {
		b.Run(string(format), func(b *testing.B) {
			path := saveFleet(b, format, 1_000_000)
			for b.Loop() {
				if clients, _, err := Read(path, "", nil); len(clients) != 1_000_000 {
					b.Fatal(len(clients), err)
				}
			}
		})
	}
}
