//go:build linux

package main

import (
	"fmt"
	"math"
	"strconv"
)

// figure is one measured number.
type figure struct {
	label string
	value float64
	unit  unit
}

type unit int

const (
	unitPlain unit = iota
	unitRate
	unitSeconds
	unitShare // of one core; a ratio between two of these says nothing
)

func (f figure) String() string {
	switch {
	case f.unit == unitShare:
		return fmt.Sprintf("%.0f%%", 100*f.value)
	case f.unit == unitRate && f.value >= 1e6:
		return threeDigits(f.value/1e6) + "M"
	case f.unit == unitRate && f.value >= 1e3:
		return threeDigits(f.value/1e3) + "k"
	case f.unit == unitSeconds && f.value < 1e-6:
		return threeDigits(f.value*1e9) + " ns"
	case f.unit == unitSeconds && f.value < 1e-3:
		return threeDigits(f.value*1e6) + " µs"
	case f.unit == unitSeconds && f.value < 1:
		return threeDigits(f.value*1e3) + " ms"
	case f.unit == unitSeconds:
		return threeDigits(f.value) + " s"
	}
	return threeDigits(f.value)
}

func threeDigits(value float64) string {
	decimals := 2
	if size := math.Abs(value); size >= 100 {
		decimals = 0
	} else if size >= 10 {
		decimals = 1
	} else if size > 0 && size < 1 {
		decimals = 2 - int(math.Floor(math.Log10(size)))
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}
