// Package inventory reads and writes tag tables as the CSV and JSON files that
// people keep their fleets in.
package inventory

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/textfile"
)

// The limits on a file that is read.
const (
	MaxFileBytes = 256 << 20
	MaxClients   = 2_000_000
)

const (
	maxIDBytes       = 65_535 // MQTT's own limit
	rowsEachProgress = 10_000
)

// Format is a kind of file.
type Format string

// The formats.
const (
	FormatCSV  Format = "csv"
	FormatJSON Format = "json"
)

// Read returns every client in a file, once and in order, or an error that names the file and the
// line. A client with no tags has the empty Set. The extension decides the
// format. idColumn names the column or field of the client ids; if it is empty, the
// file must leave no doubt. progress, if not nil, is told now and then, and at the end, how many
// rows have been read. The notes are for the user: they say how the file was read
// where it may have been meant otherwise.
func Read(path, idColumn string, progress func(rows int)) (clients []tag.Row, notes []string, err error) {
	var parse func(text string, into *table) *fault
	switch strings.ToLower(filepath.Ext(path)) {
	case ".csv", ".tsv", ".txt":
		parse = parseCSV
	case ".json":
		parse = parseJSON
	default:
		return nil, nil, fmt.Errorf("%s: an inventory's name ends in .csv, .tsv, .txt or .json; save a workbook as CSV UTF-8", path)
	}
	text, err := textfile.Read(path, MaxFileBytes)
	if err != nil {
		return nil, nil, err
	}
	if strings.TrimSpace(text) == "" {
		return nil, nil, fmt.Errorf("%s:1: the file is empty", path)
	}
	if progress == nil {
		progress = func(int) {}
	}
	read := table{places: make(map[string]int32, min(strings.Count(text, "\n"), MaxClients)), progress: progress}
	read.idColumn, read.exported = idColumn, isExport(path)
	bad := parse(text, &read)
	if bad == nil {
		bad = read.review()
	}
	if bad != nil {
		return nil, nil, fmt.Errorf("%s:%d: %w", path, bad.line, bad.err)
	}
	progress(read.rows)
	for _, n := range read.notes {
		notes = append(notes, fmt.Sprintf("%s:%d: %s", path, n.line, n.text))
	}
	return read.clients, notes, nil
}

// fault is why a file is refused, and where.
type fault struct {
	line int
	err  error
}

// A note is a doubt that does not refuse the file.
type note struct {
	line int
	text string
}

// table collects the rows of either format.
type table struct {
	clients  []tag.Row
	lines    []int32          // where each client is first
	places   map[string]int32 // in both
	notes    []note
	rows     int
	progress func(rows int)

	idColumn string // as the user has named it
	exported bool
	choice   *idChoice
}

func (t *table) add(line int, id string, tags tag.Set) error {
	if err := checkID(id); err != nil {
		return err
	}
	place, repeated := t.places[id]
	switch {
	case repeated && !t.clients[place].Tags.Equal(tags):
		return fmt.Errorf("client %.80q is also on line %d, with different tags; give it one row with all its values", id, t.lines[place])
	case !repeated && len(t.clients) == MaxClients:
		return fmt.Errorf("there are more clients than the limit of %d a file", MaxClients)
	case !repeated:
		t.places[id] = int32(len(t.clients))
		t.clients, t.lines = append(t.clients, tag.Row{Client: id, Tags: tags}), append(t.lines, int32(line))
	}
	if t.rows++; t.rows%rowsEachProgress == 0 {
		t.progress(t.rows)
	}
	return nil
}

func checkID(id string) error {
	switch {
	case id == "":
		return errors.New("the client id is empty")
	case len(id) > maxIDBytes:
		return fmt.Errorf("the client id is longer than the limit of %d bytes", maxIDBytes)
	}
	return nil
}
