package wire

import (
	"strings"

	"golang.org/x/crypto/cryptobyte"
)

// A Row is a change to a table that every node keeps.
//
//	Table (1) | stamp (12) | Key | Value, with a length of 4 bytes
type Row struct {
	Table byte
	Stamp Stamp
	Key   string
	// Value is nil for a row that is deleted.
	Value []byte
}

// AppendRow adds a row to a frame's payload.
func AppendRow(data []byte, r Row) []byte {
	return appendBytes(appendText(r.Stamp.Append(append(data, r.Table)), r.Key), r.Value)
}

// DecodeRows reads a frame's payload. The values point into it.
func DecodeRows(data []byte) (rows []Row, err error) {
	for in := cryptobyte.String(data); !in.Empty(); {
		var r Row
		if !in.ReadUint8(&r.Table) || !readStamp(&in, &r.Stamp) || !lendText(&in, &r.Key) || !readBytes(&in, &r.Value) {
			return nil, ErrMalformed
		}
		if r.Key = strings.Clone(r.Key); len(r.Value) == 0 {
			r.Value = nil
		}
		rows = append(rows, r)
	}
	return rows, nil
}
