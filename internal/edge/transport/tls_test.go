package transport_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/edge/transport"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// measuring returns the URL of a relay that notes the longest record from the server, header included.
func measuring(t *testing.T, url string, longest *atomic.Int64) string {
	scheme, address, _ := strings.Cut(url, "://")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	mqtttest.Check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		defer func() { _ = client.Close() }()
		server, err := net.Dial("tcp", address)
		if err != nil {
			return
		}
		go func() {
			_, _ = io.Copy(server, client)
			_ = server.Close()
		}()
		header, relayed := make([]byte, 5), io.TeeReader(server, client)
		for err == nil {
			if _, err = io.ReadFull(relayed, header); err == nil {
				size := int64(binary.BigEndian.Uint16(header[3:]))
				longest.Store(max(longest.Load(), size+5))
				_, err = io.CopyN(io.Discard, relayed, size)
			}
		}
	}()
	return scheme + "://" + listener.Addr().String()
}

// bulky returns a certificate that by itself is longer than a full record.
func bulky(authority *mqtttest.Authority) mqtttest.Certificate {
	return authority.Sign(&x509.Certificate{
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, DNSNames: slices.Repeat([]string{"broker.plant.example"}, 800),
	})
}

func TestNoRecordIsLongerThanTheBound(t *testing.T) {
	for _, path := range []string{"loops", "streams"} {
		t.Run(path, func(t *testing.T) {
			if path == "streams" {
				transport.WithoutLoops(t)
			}
			authority := mqtttest.NewAuthority(t)
			own := bulky(authority) // as the client's too, which makes its session ticket as long
			broker := mqtttest.Start(t, mqtttest.InMemory, mqtttest.WithWeb, func(cfg *heirmq.Config) {
				cfg.Listen = append(cfg.Listen, "mqtts://127.0.0.1:0", "wss://127.0.0.1:0")
				cfg.TLSCert, cfg.TLSKey, cfg.TLSClientCA = own.CertFile, own.KeyFile, authority.CertFile
				cfg.TLSCiphers = []string{"ECDHE"}
			})
			payload := strings.Repeat("0123456789", 30_000)
			publisher := broker.Connect(mqtttest.V5, "publisher")
			for _, bound := range []int64{4096, 512, 16384} {
				broker.Reload(func(cfg *heirmq.Config) { cfg.TLSMaxRecordSize = heirmq.Size(bound) })
				for _, suite := range []uint16{tls.TLS_AES_128_GCM_SHA256, tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256} {
					for _, url := range []string{broker.Listeners[1], broker.Listeners[2], broker.Web} {
						settings := authority.ClientTLS(own)
						settings.ClientSessionCache = tls.NewLRUClientSessionCache(1)
						if suite != tls.TLS_AES_128_GCM_SHA256 {
							settings.MaxVersion, settings.CipherSuites = tls.VersionTLS12, []uint16{suite}
						}
						var longest atomic.Int64
						relay := measuring(t, url, &longest)
						if url == broker.Web {
							web := mqtttest.NewWebClient(t, func() string { return relay })
							web.TLS = settings
							events := web.Subscribe("filter=big")
							publisher.Publish("big", payload, 1)
							events.Take("big", payload)
							events.Close()
						} else {
							c := broker.Adopt(mqtttest.Dial(t, relay, settings), mqtttest.V5).Connect("device").Subscribe(1, "big")
							publisher.Publish("big", payload, 1)
							c.Take("big", payload)
							c.Close()
						}
						if got := longest.Load(); bound < 16384 && got > bound || bound == 16384 && got <= bound {
							t.Errorf("%s, %s: the longest record has %d bytes, with the bound %d", url, tls.CipherSuiteName(suite), got, bound)
						}
					}
				}
			}
		})
	}
}

func TestOpenSSLTakesAHandshakeInSmallRecords(t *testing.T) {
	authority := mqtttest.NewAuthority(t)
	own := bulky(authority)
	broker := mqtttest.Start(t, mqtttest.InMemory, mqtttest.WithWeb, func(cfg *heirmq.Config) {
		cfg.TLSCert, cfg.TLSKey, cfg.TLSMaxRecordSize = own.CertFile, own.KeyFile, 512
	})
	for _, options := range []string{
		"-ciphersuites TLS_AES_128_GCM_SHA256", "-ciphersuites TLS_AES_256_GCM_SHA384", "-ciphersuites TLS_CHACHA20_POLY1305_SHA256",
		"-groups X448:P-256", // The broker has to ask for another key share.
		"-tls1_2",
	} {
		var longest atomic.Int64
		address := strings.TrimPrefix(measuring(t, broker.Web, &longest), "https://")
		mqtttest.Need(t, "openssl")
		answer := mqtttest.Run(t, "sh", "-c", fmt.Sprintf(
			`printf 'GET /nothing HTTP/1.0\r\n\r\n' | openssl s_client -quiet -ignore_unexpected_eof -verify_return_error -CAfile '%s' -connect %s %s`,
			authority.CertFile, address, options)).Succeed()
		if !strings.HasPrefix(answer, "HTTP/1.0 4") || longest.Load() > 512 {
			t.Errorf("%s: records of up to %d bytes gave %q", options, longest.Load(), answer)
		}
	}

	plain := mqtttest.NewWebClient(t, func() string { return strings.Replace(broker.Web, "https", "http", 1) })
	plain.Expect(http.StatusBadRequest, "GET", "/", "")
}

func TestSessionsResumeInSmallRecords(t *testing.T) {
	authority := mqtttest.NewAuthority(t)
	broker := mqtttest.Start(t, mqtttest.InMemory, authority.Secure, func(cfg *heirmq.Config) {
		cfg.Listen, cfg.TLSMaxRecordSize = []string{"mqtts://127.0.0.1:0"}, 512
	})
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		settings := authority.ClientTLS()
		settings.MaxVersion, settings.ClientSessionCache = version, tls.NewLRUClientSessionCache(1)
		for _, resumes := range []bool{false, true} {
			conn := mqtttest.Dial(t, broker.URL(), settings)
			broker.Adopt(conn, mqtttest.V5).Connect("device").Close()
			if got := conn.(*tls.Conn).ConnectionState().DidResume; got != resumes {
				t.Errorf("%s: resumed is %v", tls.VersionName(version), got)
			}
		}
	}
}
