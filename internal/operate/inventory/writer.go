package inventory

import (
	"bufio"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"unicode/utf8"

	"github.com/heirmq/heirmq/internal/broker/tag"
)

const (
	idHeader = "client"
	// Without it Excel reads UTF-8 in the system's old code page.
	byteOrderMark = "\ufeff"
)

// Writer writes a file that Read turns back into the same table. After an error
// it writes nothing more, and every call returns that error.
type Writer struct {
	out    *bufio.Writer
	cells  *csv.Writer // nil for JSON
	keys   []string
	row    []string
	filled bool
	err    error
}

// NewWriter starts a file. For CSV, keys are the columns after the client id,
// and must include every key that will be written. JSON ignores them.
func NewWriter(w io.Writer, format Format, keys []string) *Writer {
	writer := &Writer{out: bufio.NewWriter(w)}
	switch format {
	case FormatCSV:
		writer.err = writer.startCSV(keys)
	case FormatJSON:
		writer.err = writer.out.WriteByte('{')
	default:
		writer.err = fmt.Errorf("the format %q is neither %s nor %s", format, FormatCSV, FormatJSON)
	}
	return writer
}

func (w *Writer) startCSV(keys []string) error {
	w.row = []string{idHeader}
	for _, key := range keys {
		if err := tag.CheckKey(key); err != nil {
			return err
		}
		if !slices.Contains(w.keys, key) {
			w.keys = append(w.keys, key)
			w.row = append(w.row, encodeKey(key))
		}
	}
	if _, err := w.out.WriteString(byteOrderMark); err != nil {
		return err
	}
	w.cells = csv.NewWriter(w.out)
	return w.cells.Write(w.row)
}

// Write adds one client.
func (w *Writer) Write(id string, tags tag.Set) error {
	if w.err == nil {
		w.err = w.write(id, tags)
	}
	return w.err
}

func (w *Writer) write(id string, tags tag.Set) error {
	if err := checkID(id); err != nil {
		return err
	}
	if !utf8.ValidString(id) {
		return fmt.Errorf("the client id %.80q is not UTF-8", id)
	}
	if w.cells != nil {
		return w.writeCSV(id, tags)
	}
	return w.writeJSON(id, tags)
}

func (w *Writer) writeCSV(id string, tags tag.Set) error {
	clear(w.row)
	w.row[0] = encodeID(id)
	for _, key := range tags.Keys() {
		column := slices.Index(w.keys, key)
		if column < 0 {
			return fmt.Errorf("client %.80q has the tag %q, for which the file has no column", id, key)
		}
		w.row[1+column] = encodeValues(tags.Values(key))
	}
	return w.cells.Write(w.row)
}

func (w *Writer) writeJSON(id string, tags tag.Set) error {
	name, _ := json.Marshal(id) // strings always marshal
	object := tags.JSON()
	comma := ""
	if w.filled {
		comma = ","
	}
	w.filled = true
	_, err := fmt.Fprintf(w.out, "%s\n  %s: %s", comma, name, object)
	return err
}

// Close ends the file and flushes it. It leaves the underlying writer open.
func (w *Writer) Close() error {
	if w.err != nil {
		return w.err
	}
	w.err = errors.New("the inventory is already closed")
	if w.cells != nil {
		w.cells.Flush()
	} else if _, err := w.out.WriteString("\n}\n"); err != nil {
		return err
	}
	return w.out.Flush()
}
