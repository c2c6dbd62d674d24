package inventory

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/heirmq/heirmq/internal/tag"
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
	rows, _, err := Read(save(t, name, text), nil)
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
		"quoted-delimiter.csv": with(",", ";", "client", `"a,b,c,d"`),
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
		{"a.csv", "Fleet,2025\nclient,k\n", ":2", "title"},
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
		got, _, err := Read(path, nil)
		if got != nil || err == nil || !strings.HasPrefix(err.Error(), path+c.place+": ") ||
			!strings.Contains(strings.TrimPrefix(err.Error(), path), c.cause) {
			t.Errorf("%.60q gave %v, %v; want %s and %q", c.text, got, err, c.place, c.cause)
		}
	}
}

func TestReadSaysWhatMayNotBeMeant(t *testing.T) {
	for _, c := range []struct{ name, text, place, want string }{
		{"a.csv", "s1,north\ns2,south", ":1", `column "s1" is taken as the client id, and "north" as a key.`},
		{"a.csv", "\n,Region,Device,,Line\n,north,s1,,1", ":2", `column "Region" is taken as the client id, and "Device", "Line" as keys.`},
		{"a.csv", "x,a,b,c,d,e,f,g,h,i,j,k,l", ":1", `"j" and 2 more as keys.`},
		{"a.json", "{\"a\":null,\n\"b\":{\"k\":[\"x\",\" north \"]},\n\"c \":null}", ":2", `" north " keeps the space`},
		{"a.json", `{"a":{"k":"x "}}`, ":1", `"x " keeps the space`},
		{"a.json", `{" a":null}`, ":1", `" a" keeps the space`},
		{"a.csv", "Region,Client ID\nnorth,s1", "", ""},
		{"a.json", `{"a":{"k":"north east"}}`, "", ""},
		{"a.json", `[{"id":"a","k":" north "}]`, "", ""},
	} {
		path := save(t, c.name, c.text)
		_, notes, err := Read(path, nil)
		if err != nil || len(notes) != min(len(c.want), 1) ||
			c.want != "" && (!strings.HasPrefix(notes[0], path+c.place+": ") || !strings.Contains(notes[0], c.want)) {
			t.Errorf("%q gave %q, %v; want %s and %q", c.text, notes, err, c.place, c.want)
		}
	}
}

func TestReadRefusesAHugeFile(t *testing.T) {
	path := save(t, "a.csv", "")
	if err := os.Truncate(path, MaxFileBytes+1); err != nil {
		t.Fatal(err)
	}
	if _, _, err := Read(path, nil); err == nil || !strings.Contains(err.Error(), "limit") {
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
		_, _, err := Read(saveFleet(t, format, 20_001), func(rows int) { reports = append(reports, rows) })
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
				if clients, _, err := Read(path, nil); len(clients) != 1_000_000 {
					b.Fatal(len(clients), err)
				}
			}
		})
	}
}
