package inventory

import (
	"encoding/csv"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/broker/tag"
)

func export(t *testing.T, format Format, keys []string, clients map[string]tag.Set) string {
	t.Helper()
	var text strings.Builder
	writer := NewWriter(&text, format, keys)
	for _, id := range slices.Sorted(maps.Keys(clients)) {
		if err := writer.Write(id, clients[id]); err != nil {
			t.Fatal(err)
		}
	}
	if err := writer.Close(); err != nil {
		t.Fatal(err)
	}
	return text.String()
}

func TestExportIsPlainWhereItCanBe(t *testing.T) {
	clients := map[string]tag.Set{"w1": mustSet(t, tags{"region": {"north", "east"}}), "w2": {}}
	for format, want := range map[Format]string{
		FormatCSV:  "\ufeffclient,line,region\nw1,,east|north\nw2,,\n",
		FormatJSON: "{\n  \"w1\": {\"region\":[\"east\",\"north\"]},\n  \"w2\": {}\n}\n",
	} {
		if got := export(t, format, []string{"line", "region"}, clients); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
		expectTable(t, "a."+string(format), export(t, format, nil, nil), nil)
	}
}

func TestCellsStayText(t *testing.T) {
	want := map[string]string{
		"\t=1": `["\t=1"]`, "\r=1": `["\r=1"]`, "  =1": `["  =1"]`, "a;=1": `["a\u003b=1"]`, "'007": `["'007"]`, "a|b": `["a|b"]`,
	}
	for _, guarded := range []string{
		"=1+1", "+1", "-1", "@SUM(A1)", "＝1", "-5..5", "007", "864000000000000", "1-2", "1/2", "1E5", "1.10", ".5", "5%", "$5",
		"(5)", "12:30", "1 PM", "2025-01-02", "Mar-1", "SEPT2", "Okt 3", "March 1, 2025", "true", "#N/A",
	} {
		want[guarded] = "'" + guarded
	}
	for _, plain := range []string{"north", "sensor-1", "0", "42", "100..199", "*", "a=b"} {
		want[plain] = plain
	}
	for value, cell := range want {
		if got := encodeValues([]string{value}); got != cell {
			t.Errorf("%q is written %q, want %q", value, got, cell)
		}
	}
}

func awkwardText(random *rand.Rand) string {
	pieces := []string{
		"|", `"`, "'", " ", "\u00a0", "\t", "\r", "\n", "\x00", "\ufeff", ",", ";", "=", "-", "@", "[", `["`, `"]`, `\`,
		"007", "1", "E5", "é", "id", "client", "Client ID", "sep=", "true", "Mar", "*", "1..2",
	}
	var text strings.Builder
	for range 1 + random.IntN(3) {
		text.WriteString(pieces[random.IntN(len(pieces))])
	}
	return text.String()
}

// resave does what some spreadsheets do: it drops the guards, and saves with semicolons and CRLF.
func resave(t *testing.T, text string) string {
	rows, err := csv.NewReader(strings.NewReader(strings.TrimPrefix(text, byteOrderMark))).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	for _, cell := range slices.Concat(rows...) {
		if strings.IndexAny(cell, "=+-@\t\r") == 0 || strings.Contains(cell, ";") {
			t.Errorf("the cell %q could run as a formula", cell)
		}
	}
	for _, row := range rows {
		for i := range row {
			row[i] = strings.TrimPrefix(row[i], "'")
		}
	}
	var saved strings.Builder
	writer := csv.NewWriter(&saved)
	writer.Comma, writer.UseCRLF = ';', true
	if err := writer.WriteAll(rows); err != nil {
		t.Fatal(err)
	}
	return saved.String()
}

func TestExportReadsBackExactly(t *testing.T) {
	for seed := range uint64(150) {
		random := rand.New(rand.NewPCG(seed, 1))
		var keys []string
		for len(keys) < 3 {
			if key := awkwardText(random); tag.CheckKey(key) == nil {
				keys = append(keys, key)
			}
		}
		clients := map[string]tag.Set{}
		for len(clients) < 30 {
			made := tags{}
			for range random.IntN(5) {
				key := keys[random.IntN(len(keys))]
				made[key] = append(made[key], awkwardText(random))
			}
			if set, err := tag.NewSet(made); err == nil {
				clients[awkwardText(random)] = set
			}
		}
		text := export(t, FormatCSV, keys, clients)
		expectTable(t, "a.csv", text, clients)
		expectTable(t, "resaved.csv", resave(t, text), clients)
		expectTable(t, "a.json", export(t, FormatJSON, nil, clients), clients)
		if t.Failed() {
			t.Fatalf("seed %d", seed)
		}
	}
}

func TestWriterReportsWhatItCannotWrite(t *testing.T) {
	set := mustSet(t, tags{"k": {"v"}})
	for cause, c := range map[string]struct {
		format Format
		id     string
	}{"no column": {FormatCSV, "a"}, "neither": {"xml", "a"}, "empty": {FormatJSON, ""}, "UTF-8": {FormatJSON, "\xff"}} {
		writer := NewWriter(io.Discard, c.format, nil)
		if err := writer.Write(c.id, set); err == nil || !strings.Contains(err.Error(), cause) || writer.Close() == nil {
			t.Errorf("got %v, want %q from Write and an error from Close", err, cause)
		}
	}
	for _, format := range []Format{FormatCSV, FormatJSON} {
		reader, broken := io.Pipe()
		_ = reader.Close()
		if err := NewWriter(broken, format, nil).Close(); !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("%s: got %v", format, err)
		}
	}
}
