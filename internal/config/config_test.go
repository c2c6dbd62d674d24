package config

import "testing"

func TestValidate(t *testing.T) {
	open, secure := []string{"mqtt://:1883"}, []string{"mqtts://:8883"}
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

		"open with passwords":  {func(c *Config) { c.Listen, c.PasswordFile = open, "p" }, ""},
		"open with JWT":        {func(c *Config) { c.Listen, c.JWT.KeyFile = open, "k" }, ""},
		"open with a hook":     {func(c *Config) { c.Listen, c.Hooks.LoginURL = open, "http://a" }, ""},
		"open with only ACLs":  {func(c *Config) { c.Listen, c.ACLFile, c.Hooks.ACLURL = open, "a", "http://a" }, "has no login"},
		"open to certificates": {func(c *Config) { c.Listen, c.TLSCert, c.TLSKey, c.TLSClientCA = secure, "c", "k", "a" }, ""},
		"open with TLS alone":  {func(c *Config) { c.Listen, c.TLSCert, c.TLSKey = secure, "c", "k" }, "has no login"},
		"open beside TLS":      {func(c *Config) { c.Listen, c.TLSCert, c.TLSKey, c.TLSClientCA = open, "c", "k", "a" }, "has no login"},
		"open through a proxy": {func(c *Config) { c.Listen = []string{"mqtt://localhost?proxy-protocol=true"} }, "has no login"},
		"open HTTP":            {func(c *Config) { c.HTTP, c.AllowAnonymous = ":8080", true }, "--admin-token-file"},
		"open HTTP with token": {func(c *Config) { c.HTTP, c.AdminTokenFile = ":8080", "t" }, ""},

		"open web":                  {func(c *Config) { c.Web.Address = ":8081" }, "has no login"},
		"open web with passwords":   {func(c *Config) { c.Web.Address, c.PasswordFile = ":8081", "p" }, ""},
		"open web to certificates":  {func(c *Config) { c.Web.Address, c.TLSCert, c.TLSKey, c.TLSClientCA = ":8081", "c", "k", "a" }, ""},
		"open web beside TLS":       {func(c *Config) { c.Web.Address, c.TLSCert, c.TLSKey, c.TLSClientCA = "http://:8081", "c", "k", "a" }, "has no login"},
		"HTTPS, no certificate":     {func(c *Config) { c.Web.Address = "https://localhost:8081/" }, "needs a certificate"},
		"web with no port":          {func(c *Config) { c.Web.Address = "localhost" }, "host and port"},
		"origins as typed":          {func(c *Config) { c.Web.Origins = []string{"https://App.example:443/", "capacitor://localhost"} }, ""},
		"every origin":              {func(c *Config) { c.Web.Origins = []string{"*"} }, "not an origin"},
		"a page for an origin":      {func(c *Config) { c.Web.Origins = []string{"https://app.example/a"} }, "not an origin"},
		"a host for an allowed URL": {func(c *Config) { c.Web.AllowURLs = []string{"example.com"} }, "web-allow-urls: "},

		"certificate login alone":  {func(c *Config) { c.CertificateLogin = true }, "needs tls-client-ca"},
		"two sources of keys":      {func(c *Config) { c.JWT.KeyFile, c.JWT.JWKSURL = "k", "http://a" }, "not both"},
		"issuer alone":             {func(c *Config) { c.JWT.Issuer = "i" }, "need jwt-key-file"},
		"hook token alone":         {func(c *Config) { c.Hooks.TokenFile = "t" }, "needs login-hook-url"},
		"refusal with no ACLs":     {func(c *Config) { c.RefuseUnreadableFilters = true }, "needs acl-file"},
		"channels with no cluster": {func(c *Config) { c.RedisChannels = []string{"a/#"} }, "needs cluster"},
		"a group's Redis alone":    {func(c *Config) { c.GroupRedis = "redis://a" }, "group-redis needs cluster"},
		"tags from no JWT":         {func(c *Config) { c.TagsFrom = map[string]string{"a": "jwt:a"} }, "needs jwt-key-file"},
		"tags from no certificate": {func(c *Config) { c.TagsFrom = map[string]string{"a": "cert:O"} }, "needs tls-client-ca"},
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
