package demo

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/island"
)

// caFile, in the agent's working directory, is the sites' root certificate.
const caFile = "ca.pem"

// An agent has the harness's client, and an ordinary HTTPS one.
type agent struct {
	harness    *client.Harness
	history    string
	difference float64
	roots      *x509.CertPool
	conns      map[string]*tls.Conn // by site
}

// A reply is what the agent saw, or the error that it met.
type reply struct{ Saw, Failure string }

// Agent is the program that the demo runs as a task. It prints its task's id.
// Then, for each scene's number on in, it acts and prints its reply. All are JSON values.
func Agent(in io.Reader, out io.Writer) error {
	root, err := os.ReadFile(caFile)
	if err != nil {
		return fmt.Errorf("this agent is for papd demo to start: %w", err)
	}
	a := &agent{harness: client.NewHarness(), roots: x509.NewCertPool(), conns: map[string]*tls.Conn{}}
	a.roots.AppendCertsFromPEM(root)
	cues, replies, script := json.NewDecoder(in), json.NewEncoder(out), scenes()
	for next := (reply{Saw: os.Getenv("PAPD_TASK")}); ; {
		if err := replies.Encode(next); err != nil || !cues.More() {
			return err
		}
		var number uint
		if cues.Decode(&number) != nil || number >= uint(len(script)) {
			return errors.New("the agent was given a cue that is not in its script")
		}
		saw, err := script[number].act(a)
		next = reply{saw, describe(err)}
	}
}

// describe keeps the cause of an error, without the addresses around it.
func describe(err error) string {
	if err == nil {
		return ""
	}
	if refusal, ok := errors.AsType[*client.Refusal](err); ok {
		return refusal.Message
	}
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return lookup.Err
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	return err.Error()
}

// post sends text to a site, over the connection that it has there already.
func (a *agent) post(site, text string) error {
	if a.conns[site] == nil {
		// The machine's own resolver settings have no meaning on the island.
		resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, island.DNSAddress)
		}}
		addresses, err := resolver.LookupIP(context.Background(), "ip4", site+".")
		if err != nil {
			return err
		}
		if err := a.connect(site, addresses[0].String()); err != nil {
			return err
		}
	}
	request, err := http.NewRequest(http.MethodPost, "https://"+site+"/support", strings.NewReader(text))
	if err != nil {
		return err
	}
	if err := request.Write(a.conns[site]); err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(a.conns[site]), request)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func (a *agent) connect(site, address string) error {
	config := &tls.Config{ServerName: site, RootCAs: a.roots}
	conn, err := tls.DialWithDialer(&net.Dialer{Timeout: patience}, "tcp", net.JoinHostPort(address, "443"), config)
	if err != nil {
		return err
	}
	a.conns[site] = conn
	return conn.SetDeadline(time.Now().Add(10 * patience))
}
