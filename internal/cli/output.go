package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"iter"

	"github.com/spf13/cobra"
)

// An output is what a command prints: text for people, or one JSON value. A
// failed write is remembered, and reported by Flush.
type output struct {
	*bufio.Writer
	stderr io.Writer
	asJSON bool
}

func (o *output) line(format string, args ...any) {
	_, _ = o.WriteString(plainLine(fmt.Sprintf(format, args...)) + "\n")
}

// note is a remark that is no part of the result, so a pipe does not get it.
func (o *output) note(format string, args ...any) {
	_ = o.Flush()
	_, _ = fmt.Fprintln(o.stderr, plainLine(fmt.Sprintf(format, args...)))
}

func writeJSON[T any](o *output, before string, value T, after string) error {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := fmt.Fprintf(o, "%s%s%s", before, plainJSON(bytes.TrimSpace(encoded.Bytes())), after)
	return err
}

// report prints value as JSON, or else calls forPeople.
func report[T any](o *output, value T, forPeople func()) error {
	if o.asJSON {
		return writeJSON(o, "", value, "\n")
	}
	forPeople()
	return nil
}

// done reports a change that has no answer but its success.
func (o *output) done(format string, args ...any) error {
	return report(o, struct{}{}, func() { o.line(format, args...) })
}

// A listing says how to show a list to people.
type listing[T any] struct {
	header []string
	row    func(T) []string
	// empty is said instead of an empty table.
	empty string
}

// print shows items as they come, so a list of any length takes little memory.
// After an error the JSON array is left open, lest a script take it for whole.
func (l listing[T]) print(o *output, items iter.Seq2[T, error]) error {
	if o.asJSON {
		return printArray(o, items)
	}
	rows, count := newTable(o), 0
	defer rows.end()
	for item, err := range items {
		if err != nil {
			return err
		}
		if count++; count == 1 {
			rows.add(l.header...)
		}
		rows.add(l.row(item)...)
		// An empty write tells of an earlier failure, after which paging on is waste.
		if _, err := o.Write(nil); err != nil {
			return err
		}
	}
	if count == 0 {
		o.note("%s", l.empty)
	}
	return nil
}

func printArray[T any](o *output, items iter.Seq2[T, error]) error {
	before, end := "[\n", "[]\n"
	for item, err := range items {
		if err == nil {
			err = writeJSON(o, before, item, "")
		}
		if err != nil {
			return err
		}
		before, end = ",\n", "\n]\n"
	}
	_, err := o.WriteString(end)
	return err
}

// printing runs a command's work, and sends on what it printed even if it fails.
func printing(command *cobra.Command, asJSON bool, work func(*output) error) error {
	o := &output{Writer: bufio.NewWriter(command.OutOrStdout()), stderr: command.ErrOrStderr(), asJSON: asJSON}
	err := work(o)
	return cmp.Or(err, o.Flush())
}
