package e2e

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

const (
	continuationFrame = 0x80
	textFrame         = 0x81
	binaryFrame       = 0x82
	closeFrame        = 0x88
	pingFrame         = 0x89
	pongFrame         = 0x8A
)

var normalClosure = []byte{0x03, 0xE8}

// clientFrame is a short WebSocket frame under a mask that changes nothing.
func clientFrame(kind byte, payload []byte) []byte {
	return append([]byte{kind, 0x80 | byte(len(payload)), 0, 0, 0, 0}, payload...)
}

// A bareSocket is one on which the test frames for itself, which a library would do too well.
type bareSocket struct {
	t        *testing.T
	conn     net.Conn
	input    *bufio.Reader
	response *http.Response
}

const upgradeHeaders = "Connection: Upgrade\r\nUpgrade: websocket\r\n" +
	"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"

// askByHand sends a request and any frames in one write, and reads the response.
func (b *everyTransport) askByHand(url, headers string, frames ...[]byte) bareSocket {
	b.t.Helper()
	conn := mqtttest.Dial(b.t, strings.TrimSuffix(strings.Replace(url, "ws", "mqtt", 1), "/mqtt"), b.clientTLS())
	mqtttest.Check(b.t, conn.SetDeadline(time.Now().Add(mqtttest.Patience)))
	s := bareSocket{t: b.t, conn: conn, input: bufio.NewReader(conn)}
	s.send([]byte("GET /mqtt HTTP/1.1\r\nHost: broker\r\n"+headers+"\r\n"), slices.Concat(frames...))
	response, err := http.ReadResponse(s.input, nil)
	mqtttest.Check(b.t, err)
	_, err = io.Copy(io.Discard, response.Body)
	mqtttest.Check(b.t, errors.Join(err, response.Body.Close()))
	s.response = response
	return s
}

func (b *everyTransport) upgradeByHand(url string, frames ...[]byte) bareSocket {
	b.t.Helper()
	s := b.askByHand(url, upgradeHeaders, frames...)
	expectSame(b.t, "the status", s.response.StatusCode, http.StatusSwitchingProtocols)
	return s
}

func (s bareSocket) send(frames ...[]byte) {
	s.t.Helper()
	_, err := s.conn.Write(slices.Concat(frames...))
	mqtttest.Check(s.t, err)
}

func (s bareSocket) expect(kind byte, payload ...byte) {
	s.t.Helper()
	got := make([]byte, 2+len(payload))
	_, err := io.ReadFull(s.input, got)
	mqtttest.Check(s.t, err)
	expectSame(s.t, "the frame", got, append([]byte{kind, byte(len(payload))}, payload...))
}

func (s bareSocket) expectConnack() { s.expect(binaryFrame, 0x20, 2, 0, 0) }

// expectEnd fails on a reset.
func (s bareSocket) expectEnd() {
	s.t.Helper()
	rest, err := io.ReadAll(s.input)
	mqtttest.Check(s.t, err)
	expectSame(s.t, "what came last", string(rest), "")
}

func onEachWebSocket(t *testing.T, test transportTest, tweaks ...mqtttest.Tweak) {
	onSchemes(t, []string{"ws", "wss"}, test, tweaks...)
}

func TestAWebSocketEndsWithTheClosingHandshake(t *testing.T) {
	onEachWebSocket(t, func(_ *testing.T, broker *everyTransport, url string) {
		for range 20 {
			s := broker.upgradeByHand(url)
			s.send(clientFrame(binaryFrame, v311.Encode(v311.Hello(""), new(packets.Disconnect))))
			s.expectConnack()
			s.expect(closeFrame, normalClosure...)
			s.send(clientFrame(closeFrame, normalClosure))
			s.expectEnd()
		}
	})
}

func TestWhatComesBeforeACloseFrameCountsAndNothingAfterIt(t *testing.T) {
	onEachWebSocket(t, func(_ *testing.T, broker *everyTransport, url string) {
		other := broker.Connect(v5, "other").Subscribe(0, "t")
		publish := func(text string) []byte { return v311.Encode(&packets.Publish{Topic: "t", Payload: []byte(text)}) }
		tryAgainLater := []byte{1013 >> 8, 1013 & 0xFF}
		frames := slices.Concat(clientFrame(binaryFrame, v311.Encode(v311.Hello("c"))), clientFrame(binaryFrame, publish("before")),
			clientFrame(closeFrame, tryAgainLater), clientFrame(binaryFrame, publish("after")))
		// A client should wait for the upgrade's answer, and not all do.
		for _, early := range []int{0, 3, 10, len(frames)} {
			s := broker.upgradeByHand(url, frames[:early])
			s.send(frames[early:])
			other.Take("t", "before")
			rest, err := io.ReadAll(s.input)
			mqtttest.Check(broker.t, err)
			expectSame(broker.t, "the last frame", rest[max(0, len(rest)-4):], append([]byte{closeFrame, 2}, tryAgainLater...))
		}
		other.ExpectNothing()
	})
}

func TestABadWebSocketFrameIsAnsweredWithItsStatus(t *testing.T) {
	onEachWebSocket(t, func(_ *testing.T, broker *everyTransport, url string) {
		const protocolError, unsupportedData = 0xEA, 0xEB
		for _, bad := range []struct {
			frame  []byte
			status byte
			cause  string
		}{
			{clientFrame(textFrame, []byte("text")), unsupportedData, "text frame"},
			{[]byte{binaryFrame, 2, 0xC0, 0}, protocolError, "must be masked"},
			{clientFrame(closeFrame, []byte{5000 >> 8, 5000 & 0xFF}), protocolError, "status code"},
			{clientFrame(continuationFrame, nil), protocolError, "continuation"},
			{clientFrame(binaryFrame|0x40, nil), protocolError, "rsv bits"},
		} {
			s := broker.upgradeByHand(url, clientFrame(binaryFrame, v311.Encode(v311.Hello("c"))))
			s.expectConnack()
			s.send(bad.frame, make([]byte, 100_000))
			s.expect(closeFrame, 0x03, bad.status)
			s.expectEnd()
			broker.Log.Await("connection lost", bad.cause)
		}
	})
}

func TestWebSocketPingsAreAnsweredAndAreNoKeepAlive(t *testing.T) {
	onEachWebSocket(t, func(t *testing.T, broker *everyTransport, url string) {
		hello := v311.Hello("c")
		hello.KeepAlive = 1
		s := broker.upgradeByHand(url, clientFrame(pingFrame, []byte("a")), clientFrame(pingFrame, nil))
		s.expect(pongFrame, 'a')
		s.expect(pongFrame)
		long := bytes.Repeat([]byte{'b'}, 125)
		s.send(bytes.Repeat(clientFrame(pingFrame, long), 30))
		for range 30 {
			s.expect(pongFrame, long...)
		}
		s.send(clientFrame(binaryFrame, v311.Encode(hello)))
		s.expectConnack()
		mqtttest.Eventually(t, "the keep-alive to run out", func() bool {
			s.send(clientFrame(pingFrame, nil))
			header := make([]byte, 2)
			_, err := io.ReadFull(s.input, header)
			mqtttest.Check(t, err)
			return header[0] != pongFrame
		})
		broker.Log.Await("keep-alive")
	})
}

func TestUpgradesAsClientsAndProxiesSpellThem(t *testing.T) {
	onEachWebSocket(t, func(t *testing.T, broker *everyTransport, url string) {
		const offer = "Sec-WebSocket-Protocol: "
		for headers, want := range map[string]string{
			offer + "mqttv3.1, mqtt\r\n":                 "mqtt",
			offer + "token=a==\r\n" + offer + "MQTT\r\n": "MQTT",
			offer + "\r\n": "",
			"Upgrade: h2c\r\nUpgrade: a, WebSocket\r\n": "",
			"Connection: keep-alive\r\n":                "",
		} {
			s := broker.askByHand(url, headers+upgradeHeaders, clientFrame(binaryFrame, v311.Encode(v311.Hello(""))))
			expectSame(t, "the subprotocol for "+headers, s.response.Header.Get("Sec-WebSocket-Protocol"), want)
			s.expectConnack()
		}
		for headers, want := range map[string]int{
			"": http.StatusUpgradeRequired,
			strings.Replace(upgradeHeaders, "13", "8", 1):  http.StatusUpgradeRequired,
			strings.Replace(upgradeHeaders, "AA==", "", 1): http.StatusBadRequest,
		} {
			s := broker.askByHand(url, headers)
			expectSame(t, "the status for "+headers, s.response.StatusCode, want)
			s.expectEnd()
		}
	})
}

func TestAWebSocketThatStallsInsideAFrameIsStillClosed(t *testing.T) {
	onEachWebSocket(t, func(t *testing.T, broker *everyTransport, url string) {
		for _, kind := range []byte{textFrame, binaryFrame, pingFrame} {
			s := broker.upgradeByHand(url, clientFrame(kind, bytes.Repeat([]byte{0x10, 0x7F}, 50))[:10])
			_, err := io.ReadAll(s.input)
			mqtttest.Check(t, err)
		}
	}, func(cfg *heirmq.Config) { cfg.Limits.ConnectTimeout = time.Second })
}
