package rules

import (
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/limits"
	"github.com/heirmq/heirmq/internal/broker/refuse"
	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

func tightSettings() *Settings {
	return &Settings{Limits: limits.Limits{
		MaxTopicLevels: 3, MaxPacketSize: 64, ReceiveMaximum: 7, MaxTopicAliases: 5,
		MaxKeepAlive: time.Minute, MaxSessionExpiry: time.Hour,
	}}
}

func reasonOf(refusal *packet.Error) packet.Reason {
	if refusal == nil {
		return packet.Success
	}
	return refusal.Reason
}

func TestCheckConnectGivesTheReason(t *testing.T) {
	for _, c := range []struct {
		request packet.Connect
		want    packet.Reason
		control bool
	}{
		{request: packet.Connect{Version: packet.V5}},
		{request: packet.Connect{Version: packet.V311, CleanStart: true}},
		{request: packet.Connect{Version: packet.V311}, want: packet.ClientIDNotValid},
		{request: packet.Connect{Version: packet.V31, CleanStart: true}, want: packet.ClientIDNotValid},
		{request: packet.Connect{AuthMethod: "x"}, want: packet.BadAuthenticationMethod},
		{request: packet.Connect{Will: &packet.Will{Topic: "a/b/c"}}},
		{request: packet.Connect{Will: &packet.Will{Topic: "a/b/c/d"}}, want: packet.TopicNameInvalid},
		{request: packet.Connect{Will: &packet.Will{Topic: "a/#"}}, want: packet.TopicNameInvalid},
		{packet.Connect{ClientID: "a\n"}, packet.ClientIDNotValid, true},
		{packet.Connect{Username: "a\x7f"}, packet.BadUserNameOrPassword, true},
		{packet.Connect{Will: &packet.Will{Topic: "a\t"}}, packet.TopicNameInvalid, true},
	} {
		s := tightSettings()
		if got := reasonOf(s.CheckConnect(&c.request)); got != c.want {
			t.Errorf("%+v gave %v", c, got)
		}
		s.AllowControlCharacters = true
		if got := s.CheckConnect(&c.request); (got == nil) != (c.control || c.want == packet.Success) {
			t.Errorf("with control characters allowed, %+v gave %v", c, got)
		}
	}
}

func TestNegotiateTellsOnlyWhatItHasChanged(t *testing.T) {
	for _, c := range []struct {
		request   packet.Connect
		embedded  bool
		id        string
		keepAlive uint16
		expiry    uint32
	}{
		{request: packet.Connect{Version: packet.V5, ClientID: "c", KeepAliveSeconds: 60, SessionExpirySeconds: 3600}},
		{request: packet.Connect{Version: packet.V5, ClientID: "c", KeepAliveSeconds: 61, SessionExpirySeconds: 3601}, keepAlive: 60, expiry: 3600},
		{request: packet.Connect{Version: packet.V5}, id: "given", keepAlive: 60},
		{request: packet.Connect{Version: packet.V5, ClientID: "c"}, embedded: true},
		{request: packet.Connect{Version: packet.V311, CleanStart: true}},
		{request: packet.Connect{Version: packet.V311, ClientID: "c"}, expiry: 3600},
	} {
		want := packet.Connack{
			ReceiveMaximum: 7, TopicAliasMaximum: 5, MaximumPacketSize: 64,
			AssignedClientID: c.id, KeepAliveSeconds: c.keepAlive, SessionExpirySeconds: c.expiry,
		}
		if got := tightSettings().Negotiate(&c.request, "given", c.embedded); !reflect.DeepEqual(got, want) {
			t.Errorf("%+v gave %+v, want %+v", c.request, got, want)
		}
	}
}

func TestAMessageInNoPacketIsHeldToTheRulesForPackets(t *testing.T) {
	response, err := (&packet.Properties{ResponseTopic: "a\n"}).Encode()
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		m       message.Message
		refusal refuse.Reason
		fault   packet.Reason
	}{
		"at the limit":   {m: message.Message{Topic: "a", Payload: make([]byte, 58)}},
		"over the limit": {m: message.Message{Topic: "a", Payload: make([]byte, 59)}, fault: packet.PacketTooLarge},
		"no topic":       {fault: packet.TopicNameInvalid},
		"wildcard":       {m: message.Message{Topic: "a/+"}, fault: packet.TopicNameInvalid},
		"control":        {m: message.Message{Topic: "a\n"}, refusal: refuse.Control},
		"response topic": {m: message.Message{Topic: "a", Properties: response}, refusal: refuse.Control},
	} {
		refusal, err := tightSettings().CheckMessage(&c.m)
		if fault, _ := errors.AsType[*packet.Error](err); refusal != c.refusal || reasonOf(fault) != c.fault {
			t.Errorf("%s: CheckMessage gave %q, %v", name, refusal.Name(), err)
		}
		err = tightSettings().CheckUnrestricted(&c.m)
		if control := c.refusal == refuse.Control; errors.Is(err, refuse.Control) != control || (err != nil) != (control || c.fault.Failed()) {
			t.Errorf("%s: CheckUnrestricted gave %v", name, err)
		}
	}
}

func TestNobodyMayPublishToAReservedTopic(t *testing.T) {
	s := Settings{Limits: limits.Limits{MaxTopicLevels: 8, MaxPacketSize: 1024}}
	for name, want := range map[string]bool{
		"$heir": true, "$heir/events": true, "$share/g/a": true, "$tag/k/a": true, "$SYS": true, "$SYS/broker/uptime": true,
		"$SYS/broker/connection/b/state": false, "$heirloom": false, "$other/a": false, "a/$SYS": false,
	} {
		if err := s.CheckUnrestricted(&message.Message{Topic: name}); Reserved(name) != want || errors.Is(err, refuse.Denied) != want {
			t.Errorf("%s: reserved %v, %v", name, Reserved(name), err)
		}
		if want && MayPublish(nil, name) != auth.Deny {
			t.Errorf("%s is not denied before the ACL is asked", name)
		}
	}
}

func TestTagsAtConnectTrustTheLoginOverTheClient(t *testing.T) {
	s := Settings{ClientTagKeys: []string{"line", "region"}, TagsFrom: map[string]string{"region": "jwt:region"}}
	old, err := tag.NewSet(map[string][]string{"line": {"old"}, "role": {"pump"}})
	if err != nil {
		t.Fatal(err)
	}
	want, err := tag.NewSet(map[string][]string{"line": {"a", "b"}, "region": {"north"}, "role": {"pump"}})
	if err != nil {
		t.Fatal(err)
	}
	request := packet.Connect{UserProperties: []packet.UserProperty{{Name: "other", Value: "line=c"}}}
	for _, value := range []string{"line=a", "line=b", "region=south", "role=admin"} {
		request.UserProperties = append(request.UserProperties, packet.UserProperty{Name: "heir-tag", Value: value})
	}
	got, err := s.TagsAtConnect(old, &request, auth.Identity{Attributes: map[string][]string{"jwt:region": {"north"}}})
	if err != nil || !got.Equal(want) {
		t.Errorf("the tags are %s, %v", got.JSON(), err)
	}
}
