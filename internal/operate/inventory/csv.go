package inventory

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/heirmq/heirmq/internal/broker/tag"
)

const (
	delimiters = ",;\t" // the likeliest first
	// The CSV reader spends tens of bytes on each cell of a line, even an empty one.
	maxDelimitersALine = 1 << 20
	titleHint          = "the first row must be the header, so delete any title above it"
)

func parseCSV(text string, into *table) *fault {
	text, delimiter := findDelimiter(text)
	if bad := checkWidths(text, delimiter); bad != nil {
		return bad
	}
	reader := csv.NewReader(strings.NewReader(text))
	reader.Comma = delimiter
	reader.FieldsPerRecord = -1
	reader.ReuseRecord = true
	reader.TrimLeadingSpace = delimiter != '\t' // it would swallow empty cells

	var columns *header
	for {
		cells, err := reader.Read()
		switch {
		case errors.Is(err, io.EOF) && columns == nil:
			return &fault{1, errors.New("the file has no header row")}
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return quoteFault(err)
		case !slices.ContainsFunc(cells, isFilled):
			continue
		}
		line, _ := reader.FieldPos(0)
		if columns == nil {
			columns, err = parseHeader(into, line, cells)
		} else {
			err = columns.addRow(into, line, cells)
		}
		if err != nil {
			return &fault{line, err}
		}
	}
}

func isFilled(cell string) bool { return strings.TrimSpace(cell) != "" }

// findDelimiter takes the delimiter from Excel's sep= line, which it leaves blank
// in rest, or else from the header row.
func findDelimiter(text string) (rest string, delimiter rune) {
	first, _, _ := strings.Cut(text, "\n")
	if named, found := strings.CutPrefix(strings.ToLower(strings.Trim(first, ` "`)), "sep="); found && named != "" {
		delimiter, _ = utf8.DecodeRuneInString(named)
		return text[len(first):], delimiter
	}
	for line := range strings.Lines(text) {
		if strings.Trim(line, delimiters+" \u00a0\"\n") != "" {
			return text, commonestDelimiter(line)
		}
	}
	return text, ','
}

func commonestDelimiter(line string) rune {
	var counts [len(delimiters)]int
	quoted := false
	for _, r := range strings.TrimRight(line, " \t\n") {
		if r == '"' {
			quoted = !quoted
		} else if i := strings.IndexRune(delimiters, r); i >= 0 && !quoted {
			counts[i]++
		}
	}
	return rune(delimiters[slices.Index(counts[:], slices.Max(counts[:]))])
}

func checkWidths(text string, delimiter rune) *fault {
	number := 0
	for line := range strings.Lines(text) {
		number++
		if len(line) > maxDelimitersALine && strings.Count(line, string(delimiter)) > maxDelimitersALine {
			return &fault{number, fmt.Errorf("the line has more cells than the limit of %d", maxDelimitersALine)}
		}
	}
	return nil
}

func quoteFault(err error) *fault {
	parse, isParse := errors.AsType[*csv.ParseError](err)
	if !isParse {
		return &fault{1, fmt.Errorf("the sep= line names a delimiter that cannot be used: %w", err)}
	}
	return &fault{parse.StartLine, fmt.Errorf(
		`%w; a cell that holds " is put in quotes with each " doubled, and nothing may follow its closing quote`, parse.Err)}
}

// header is what a file's columns mean.
type header struct {
	names []string // empty for a column with no header
	id    int

	// Reused from row to row.
	tags   map[string][]string
	values []string
}

func parseHeader(into *table, line int, cells []string) (*header, error) {
	// The id is found among the cells as written, so a listed ["client"] is a key.
	names := make([]string, len(cells))
	for i, cell := range cells {
		names[i] = strings.TrimSpace(cell)
	}
	first := slices.IndexFunc(names, isFilled)
	// Taken as a list of ids, such a file would remove tags and set none.
	if idRank(names[first]) == 0 && names[first] != into.idColumn && !slices.ContainsFunc(names[first+1:], isFilled) {
		return nil, fmt.Errorf("the header has only one column, %.80q: separate columns with commas, semicolons or tabs; %s",
			names[first], titleHint)
	}
	id, err := into.findID(names, first)
	switch {
	case err != nil:
		return nil, err
	case id < 0: // The row may be a client's, which would be lost as a header.
		return nil, fmt.Errorf("the row that starts with %.80q names no column %s; add a header row, delete any title above it, "+
			"or name the column of client ids with --id-column", names[first], idColumnsForUsers)
	case into.idColumn == "":
		into.choice = &idChoice{line, slices.Clone(names), id}
	}

	columnOf := map[string]int{names[id]: id}
	if idRank(names[id]) > 0 {
		clear(columnOf)
	}
	for i := range names {
		if i == id || names[i] == "" {
			continue
		}
		if names[i], err = decodeName(names[i]); err == nil {
			err = tag.CheckKey(names[i])
		}
		if err != nil {
			return nil, fmt.Errorf("the header of column %d: %w", i+1, err)
		}
		if earlier, repeated := columnOf[names[i]]; repeated {
			return nil, fmt.Errorf("the header %q is repeated, in columns %d and %d; put several values in one cell, as in north|east",
				names[i], earlier+1, i+1)
		}
		columnOf[names[i]] = i
	}
	return &header{names: names, id: id, tags: map[string][]string{}}, nil
}

func (h *header) addRow(into *table, line int, cells []string) error {
	clear(h.tags)
	h.values = h.values[:0]
	var id string
	for i, cell := range cells {
		var err error
		switch {
		case !isFilled(cell):
		case i >= len(h.names) || h.names[i] == "":
			return fmt.Errorf("column %d holds %.80q but has no header; name the column, or quote a cell that holds the delimiter; %s",
				i+1, cell, titleHint)
		case i == h.id:
			id, err = decodeName(cell)
		default:
			start := len(h.values)
			if h.values, err = appendValues(h.values, cell); len(h.values) > start {
				h.tags[h.names[i]] = h.values[start:]
			}
		}
		if err != nil {
			return fmt.Errorf("column %.80q: %w", h.names[i], err)
		}
	}
	if err := h.checkNotHeader(cells); err != nil {
		return err
	}
	tags, err := tag.NewSet(h.tags)
	if err != nil {
		return err
	}
	return into.add(line, id, tags)
}

// checkNotHeader catches files joined end to end, and a title taken for the header.
func (h *header) checkNotHeader(cells []string) error {
	if h.id >= len(cells) {
		return nil
	}
	id := strings.TrimSpace(cells[h.id])
	if id == h.names[h.id] {
		return errors.New("the header row is repeated here; delete it")
	}
	if idRank(id) >= idRank(idHeader) {
		return fmt.Errorf("%q looks like a header, not a client id; %s", id, titleHint)
	}
	return nil
}
