package cli

import (
	"cmp"
	"strings"

	"github.com/rivo/uniseg"
)

const (
	// measuredRows are held back to size the columns; later rows go straight out.
	measuredRows = 1000
	// A wider cell pushes its own row along, not the whole table.
	maxColumnWidth = 64
	columnGap      = 2
)

// A table aligns cells by their width on a screen, which text/tabwriter gets
// wrong for East Asian scripts and combining accents.
type table struct {
	out    *output
	held   [][]string
	widths []int
	added  int
}

func newTable(out *output) *table { return &table{out: out} }

func (t *table) add(cells ...string) {
	row := make([]string, len(cells))
	for column, cell := range cells {
		row[column] = plainLine(cmp.Or(cell, absent))
		if column == len(t.widths) {
			t.widths = append(t.widths, 0)
		}
		if width := uniseg.StringWidth(row[column]); width <= maxColumnWidth {
			t.widths[column] = max(t.widths[column], width)
		}
	}
	t.held = append(t.held, row)
	if t.added++; t.added >= measuredRows {
		t.end()
	}
}

// addIf adds a label and its value, unless the value is empty.
func (t *table) addIf(label, value string) {
	if value != "" {
		t.add(label, value)
	}
}

func (t *table) end() {
	for _, row := range t.held {
		last := len(row) - 1
		for column, cell := range row[:last] {
			padding := max(t.widths[column]-uniseg.StringWidth(cell), 0) + columnGap
			_, _ = t.out.WriteString(cell + strings.Repeat(" ", padding))
		}
		_, _ = t.out.WriteString(row[last] + "\n")
	}
	t.held = t.held[:0]
}
