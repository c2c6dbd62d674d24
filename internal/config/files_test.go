package config

import (
	"slices"
	"testing"
)

func TestFilesHasEveryPathButTheDataFolder(t *testing.T) {
	c, want := Default(), []string{"own-acl", "own-ca"}
	c.Listen = []string{"mqtts://:8883?acl-file=own-acl&tls-client-ca=own-ca", "mqtt://:1883?acl-file=own-acl"}
	for _, s := range c.settings() {
		if s.value.placeholder == pathPlaceholder && s.name != "data" {
			if err := s.assign([]string{s.name}, ""); err != nil {
				t.Fatal(err)
			}
			want = append(want, s.name)
		}
	}
	if slices.Sort(want); !slices.Equal(c.Files(), want) || !slices.Contains(want, "tls-crl") {
		t.Errorf("got %q; want %q", c.Files(), want)
	}
}
