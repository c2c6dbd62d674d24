package e2e

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/mqtttest"
)

const (
	textFrame   = 0x81
	binaryFrame = 0x82
	closeFrame  = 0x88
)

// clientFrame is a short WebSocket frame under a mask that changes nothing.
func clientFrame(kind byte, payload []byte) []byte {
	return append([]byte{kind, 0x80 | byte(len(payload)), 0, 0, 0, 0}, payload...)
}

func onWebSocket(cfg *heirmq.Config) { cfg.Listen = []string{"ws://127.0.0.1:0"} }

// upgradeByHand returns a connection on which the test frames for itself, which
// a library would do too well.
func upgradeByHand(t *testing.T, broker *mqtttest.Broker) (net.Conn, io.Reader) {
	t.Helper()
	conn := mqtttest.Dial(t, strings.Replace(broker.URL(), "ws://", "mqtt://", 1), nil)
	mqtttest.Check(t, conn.SetDeadline(time.Now().Add(mqtttest.Patience)))
	_, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: broker\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"+
		"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Protocol: mqtt\r\n\r\n")
	mqtttest.Check(t, err)
	input := bufio.NewReader(conn)
	response, err := http.ReadResponse(input, nil)
	mqtttest.Check(t, err)
	mqtttest.Check(t, response.Body.Close())
	expectSame(t, "the status", response.StatusCode, http.StatusSwitchingProtocols)
	return conn, input
}

func TestAWebSocketEndsWithTheClosingHandshake(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, onWebSocket)
	normalClosure := []byte{0x03, 0xE8}
	for range 20 {
		conn, input := upgradeByHand(t, broker)
		_, err := conn.Write(clientFrame(binaryFrame, v311.Encode(v311.Hello(""), new(packets.Disconnect))))
		mqtttest.Check(t, err)
		want := append([]byte{binaryFrame, 4, 0x20, 2, 0, 0, closeFrame, 2}, normalClosure...)
		got := make([]byte, len(want))
		_, err = io.ReadFull(input, got)
		mqtttest.Check(t, err)
		expectSame(t, "the frames", got, want)

		_, err = conn.Write(clientFrame(closeFrame, normalClosure))
		mqtttest.Check(t, err)
		_, err = io.ReadAll(input)
		mqtttest.Check(t, err) // not a reset
	}
}

func TestAWebSocketThatStallsInsideAFrameIsStillClosed(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, onWebSocket, func(cfg *heirmq.Config) { cfg.Limits.ConnectTimeout = 500 * time.Millisecond })
	var inputs []io.Reader
	for _, kind := range []byte{textFrame, binaryFrame} {
		conn, input := upgradeByHand(t, broker)
		_, err := conn.Write(clientFrame(kind, bytes.Repeat([]byte{0xFF}, 100))[:10])
		mqtttest.Check(t, err)
		inputs = append(inputs, input)
	}
	for _, input := range inputs {
		_, err := io.ReadAll(input)
		mqtttest.Check(t, err)
	}
}
