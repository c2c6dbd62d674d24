package sequence

import (
	"slices"
	"testing"
)

func TestParseRanges(t *testing.T) {
	for text, want := range map[string]string{
		"": "", " ": "", "1-4,7-7": "1-4,7-7", " 7 , 1 - 4\t": "1-4,7-7", "3-9,1-2,4-5": "1-9",
		"9223372036854775807,1": "1-1,9223372036854775807-9223372036854775807",
	} {
		if got, err := ParseRanges(text); err != nil || got.String() != want {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
	for _, text := range []string{"0-1", "2-1", "1-", "-1", "1,,2", "1-2-3", "+1", "a", "9223372036854775808"} {
		if got, err := ParseRanges(text); err == nil {
			t.Errorf("%q was read as %q", text, got)
		}
	}
}

func TestNormalizeLeavesOutWhatIsNoNumber(t *testing.T) {
	if got := Normalize(Range{0, 0}, Range{9, 8}, Range{0, 2}, Range{MaxNumber, MaxNumber + 9}); !slices.Equal(got, Ranges{{1, 2}, {MaxNumber, MaxNumber}}) {
		t.Errorf("got %v", got)
	}
}

func FuzzParseRanges(f *testing.F) {
	f.Add("7, 1-4,3-5")
	f.Fuzz(func(t *testing.T, text string) {
		ranges, err := ParseRanges(text)
		if err != nil {
			return
		}
		if again, err := ParseRanges(ranges.String()); err != nil || !slices.Equal(again, ranges) {
			t.Fatalf("%v came back as %v, %v", ranges, again, err)
		}
		for _, r := range ranges {
			if !ranges.Contains(r.Lower) || !ranges.Contains(r.Upper) || ranges.Contains(r.Lower-1) || ranges.Contains(r.Upper+1) {
				t.Fatalf("%v has wrong ends at %v", ranges, r)
			}
		}
	})
}
