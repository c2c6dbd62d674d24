package e2e

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"net/http"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/golang-jwt/jwt/v5"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

const tagTokenSecret = "a secret of thirty-two bytes or more"

func claimingTags(pairs ...string) mqtttest.Option {
	return func(c *packets.Connect) {
		for _, pair := range pairs {
			c.Properties.User = append(c.Properties.User, packets.User{Key: "heir-tag", Value: pair})
		}
	}
}

func clientTagKeys(keys ...string) mqtttest.Tweak {
	return func(cfg *heirmq.Config) { cfg.ClientTagKeys = keys }
}

// tagsFromTokens takes region from the claim "area", and line from "line".
func (s *stage) tagsFromTokens() {
	s.Reload(func(cfg *heirmq.Config) {
		cfg.JWT.KeyFile, cfg.AllowAnonymous = mqtttest.WriteFile(s.t, "secret", tagTokenSecret), true
		cfg.TagsFrom = map[string]string{"region": "jwt:area", "line": "jwt:line"}
	})
}

func (s *stage) tokenWith(claims jwt.MapClaims) mqtttest.Option {
	s.t.Helper()
	claims["sub"], claims["exp"] = "fleet", time.Now().Add(time.Hour).Unix()
	token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte(tagTokenSecret))
	mqtttest.Check(s.t, err)
	return mqtttest.Login("fleet", token)
}

func TestTagsFromTokenClaims(t *testing.T) {
	onEachStage(t, func(t *testing.T, s *stage) {
		s.tagsFromTokens()
		s.editTags(`{"n1":{"region":"old","site":"kept"}}`)
		w1 := s.client("w1", s.tokenWith(jwt.MapClaims{"area": []string{"north", "east"}, "line": "100..199"})).Subscribe(1, "$tag/*/sensors/#")
		s.client("n1", s.tokenWith(jwt.MapClaims{"area": "north", "line": 104, "site": "unnamed"})).Publish("sensors/n1", "n1", 1)
		takeReadings(t, w1, "n1")
		s.expectTags("n1", `{"line":["104"],"region":["north"],"site":["kept"]}`)

		s.client("n1", s.tokenWith(jwt.MapClaims{"area": "south"})).Publish("sensors/n1", "n1", 1)
		takeReadings(t, w1)
		s.expectTags("n1", `{"line":["104"],"region":["south"],"site":["kept"]}`)

		if s.Dial(s.version).TryConnect("n1", mqtttest.Login("fleet", "a.b.c")) == 0 {
			t.Error("a bad token was accepted")
		}
		s.expectTags("n1", `{"line":["104"],"region":["south"],"site":["kept"]}`)
	}, mqtttest.InMemory)
}

func TestTagsFromCertificates(t *testing.T) {
	authority := mqtttest.NewAuthority(t)
	onEachStage(t, func(t *testing.T, s *stage) {
		connect := func(id string, units ...string) *mqtttest.Client {
			own := authority.Sign(&x509.Certificate{Subject: pkix.Name{CommonName: id, OrganizationalUnit: units, Organization: []string{"unnamed"}}})
			return s.Adopt(mqtttest.Dial(t, s.URL(), authority.ClientTLS(own)), s.version).Connect(id)
		}
		w1 := connect("w1", "north", "east").Subscribe(1, byRegion)
		for id, unit := range map[string]string{"n1": "north", "s1": "south"} {
			connect(id, unit).Publish("sensors/"+id, id, 1)
		}
		takeReadings(t, w1, "n1")
		s.expectTags("w1", `{"device":["w1"],"region":["east","north"]}`)
	}, mqtttest.InMemory, authority.Secure, func(cfg *heirmq.Config) {
		cfg.Listen, cfg.TLSClientCA = []string{"mqtts://127.0.0.1:0"}, authority.CertFile
		cfg.TagsFrom = map[string]string{"region": "cert:OU", "device": "cert:CN"}
	})
}

func TestClientsSetOnlyThePermittedTagKeys(t *testing.T) {
	t.Parallel()
	s := newStage(t, mqtttest.V5)
	claims := claimingTags("region=south", "line=1", "line=a=b")
	s.editTags(twoRegions)
	s.client("n1", claims)
	s.expectTags("n1", `{"region":["north"]}`)

	s.Reload(clientTagKeys("line"))
	w1 := s.client("w1", claimingTags("line=1..3")).Subscribe(1, "$tag/line,region/sensors/#")
	s.client("n1", claims).Publish("sensors/n1", "n1", 1)
	takeReadings(t, w1, "n1")

	s.restart()
	s.client("n1")
	s.expectTags("n1", `{"line":["1","a=b"],"region":["north"]}`)
}

func TestARefusedClientSetsNoTags(t *testing.T) {
	t.Parallel()
	s := newStage(t, mqtttest.V5, mqtttest.InMemory, clientTagKeys("region"))
	s.addUsers()
	s.client("n1", stageLogin("ann"), claimingTags("region=north"))
	for _, login := range []mqtttest.Option{mqtttest.Login("ann", "wrong"), stageLogin("bob")} {
		if s.Dial(s.version).TryConnect("n1", login, claimingTags("region=south")) == 0 {
			t.Error("the login was accepted")
		}
	}
	s.expectTags("n1", `{"region":["north"]}`)
}

func TestAClientsOwnTagsCannotDisplaceThoseOfItsLogin(t *testing.T) {
	t.Parallel()
	s := newStage(t, mqtttest.V5, mqtttest.InMemory, clientTagKeys("region", "shift"))
	s.tagsFromTokens()
	for _, pair := range []string{"region=south", "shift=", "shift", "shift=9..1"} {
		s.editTags(`{"n1":{"region":"old"}}`)
		s.client("n1", s.tokenWith(jwt.MapClaims{"area": "north"}), claimingTags(pair))
		s.expectTags("n1", `{"region":["north"]}`)
	}
	s.Log.AwaitCount(3, "WARN", "tag", "shift")
}

// A client that gives no id has only the tags of its login.
func TestMessagesOfAClientWithNoIDKeepItsTags(t *testing.T) {
	start := func(t *testing.T) *stage {
		t.Parallel()
		s := newStage(t, mqtttest.V5, clientTagKeys("region"))
		s.editTags(`{"w1":{"region":"north"},"w3":{"region":"north"}}`)
		return s
	}
	north := claimingTags("region=north")
	t.Parallel()
	t.Run("will", func(t *testing.T) {
		s := start(t)
		w1 := s.client("w1").Subscribe(1, byRegion)
		s.lose(s.client("", north, mqtttest.Will("sensors/x", "x", 1)))
		takeReadings(t, w1, "x")
		s.lose(s.client("", north, mqtttest.Will("sensors/x", "x", 1), mqtttest.WillDelay(3600)))
		s.expectGaps()
		takeReadings(t, w1, "x")
	})
	t.Run("retained", func(t *testing.T) {
		s := start(t)
		sensor := s.client("", north)
		sensor.Retain("sensors/x", "x", 1)
		sensor.Disconnect()
		takeReadings(t, s.client("w1").Subscribe(1, byRegion), "x")
	})
	t.Run("shared", func(t *testing.T) {
		s := start(t)
		w1, sensor := s.client("w1").Subscribe(1, sharedRegion), s.client("", north)
		sensor.Publish("sensors/x", "x", 1)
		sensor.Disconnect()
		w3 := s.client("w3").Subscribe(1, sharedRegion)
		s.lose(w1)
		if got := readyMessages(t, w3); len(got) != 1 {
			t.Errorf("got %v; want what the other member left", got)
		}
	})
	t.Run("no row is left behind", func(t *testing.T) {
		s := start(t)
		before := callAPI(t, &s.Endpoints, http.MethodGet, "tags", "")
		s.client("", north).Disconnect()
		s.client("", north, mqtttest.Expiry(1))
		s.restart()
		mqtttest.Eventually(t, "the rows to go", func() bool { return callAPI(t, &s.Endpoints, http.MethodGet, "tags", "") == before })
	})
}
