package limits

import "testing"

func TestSizesParseAndPrintExactly(t *testing.T) {
	for text, want := range map[string]Size{
		"0": 0, "4096": 4096, "16MiB": 16 << 20, "16 mib": 16 << 20, "1GB": 1e9, "1.5GiB": 3 << 29, "64k": 64_000, "268435457B": 1<<28 + 1,
	} {
		if got, err := ParseSize(text); err != nil || got != want {
			t.Errorf("%s: got %d, %v; want %d", text, got, err, want)
		}
		if got, err := ParseSize(want.String()); err != nil || got != want {
			t.Errorf("%d prints as %s, which reads as %d, %v", want, want, got, err)
		}
	}
}

func TestDoubtfulSizesAreRefused(t *testing.T) {
	for _, text := range []string{"", "MiB", "-1", "1,5GB", "1,024", "1.024", "1.024 B", "1 024", "16 megs", "8EiB", "99EiB"} {
		if got, err := ParseSize(text); err == nil {
			t.Errorf("%q was read as %d", text, got)
		}
	}
}
