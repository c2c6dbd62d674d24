package config

import "testing"

func TestValidate(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*Config)
		want   string
	}{
		"no listener":         {func(c *Config) { c.Listen = nil }, ""},
		"open by choice":      {func(c *Config) { c.Listen, c.AllowAnonymous = []string{"mqtt://0.0.0.0"}, true }, ""},
		"open by accident":    {func(c *Config) { c.Listen = append(c.Listen, "ws://:80") }, "--allow-anonymous"},
		"bad listener":        {func(c *Config) { c.Listen = []string{"localhost:1883"} }, "listen: "},
		"TLS, no certificate": {func(c *Config) { c.Listen = []string{"mqtts://localhost"} }, "needs a certificate"},
		"certificate, no key": {func(c *Config) { c.TLSCert = "cert.pem" }, "set both"},
		"key, no certificate": {func(c *Config) { c.TLSKey = "key.pem" }, "set both"},
		"client CA alone":     {func(c *Config) { c.TLSClientCA = "ca.pem" }, "tls-client-ca needs"},
		"empty HTTP address":  {func(c *Config) { c.HTTP = "" }, "nor off"},
		"unknown durability":  {func(c *Config) { c.Durability = "disk" }, "durability: "},
		"limits left at zero": {func(c *Config) { c.Limits = Limits{} }, "max-packet-size: 0B is too small"},
	} {
		t.Run(name, func(t *testing.T) {
			c := Default()
			test.change(&c)
			if err := c.Validate(); test.want != "" {
				wantError(t, err, test.want)
			} else if err != nil {
				t.Error(err)
			}
		})
	}
}
