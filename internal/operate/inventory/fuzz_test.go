package inventory

import (
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/broker/tag"
)

// FuzzRead holds any table that is read to come back from an export in either format.
func FuzzRead(f *testing.F) {
	f.Add("client,region,line\nw1,north|east,'007\nw2,,\"[\"\"a|b\"\"]\"\n")
	f.Add("\ufeffsep=;\r\nDevice ID;site\r\n a ;1..5\r\n")
	f.Add("id\tk\n=1\tMar-1\n")
	f.Add(`{"w1":{"region":["north"," \u0000"],"line":3.0},"w2":null}`)
	f.Add(`[{"client_id":"w1","region":["north"],"on":true,"id":7,"none":null}]`)
	f.Fuzz(func(t *testing.T, text string) {
		name := "a.csv"
		if strings.HasPrefix(text, "{") || strings.HasPrefix(text, "[") {
			name = "a.json"
		}
		rows, _, err := Read(save(t, name, text), "", nil)
		if err != nil {
			return
		}
		var keys []string
		clients := map[string]tag.Set{}
		for _, row := range rows {
			clients[row.Client], keys = row.Tags, append(keys, row.Tags.Keys()...)
		}
		if len(clients) != len(rows) {
			t.Fatalf("a client is listed twice in %v", rows)
		}
		for _, format := range []Format{FormatCSV, FormatJSON} {
			expectTable(t, "b."+string(format), export(t, format, keys, clients), clients)
		}
	})
}
