package bench

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/papd/papd/pkg/client"
)

// A worker's MCP client does as little as it can, whichever way it calls.
var (
	exchangeMCP func(message string, answered bool) ([]byte, error)
	lastID      atomic.Int64
)

// openMCP opens a session with Args: a URL, or a command.
func openMCP(j *job) (err error) {
	if exchangeMCP = overHTTP(j.Args[0]); !strings.HasPrefix(j.Args[0], "http") {
		if exchangeMCP, err = overPipes(j.Args); err != nil {
			return err
		}
	}
	_, err = exchangeMCP(`{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},`+
		`"clientInfo":{"name":"bench","version":"1"}}}`, true)
	if err == nil {
		_, err = exchangeMCP(`{"jsonrpc":"2.0","method":"notifications/initialized"}`, false)
	}
	return err
}

// callMCP calls the tool Args[0] with Args[1], and wants Args[2] in each answer.
func callMCP(j *job) error {
	failures := make([]error, max(j.Callers, 1))
	calls := func(caller int) {
		for range max(j.Calls, 1) {
			answer, err := exchangeMCP(fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":%q,"arguments":%s}}`,
				lastID.Add(1), j.Args[0], j.Args[1]), true)
			if err != nil || !bytes.Contains(answer, []byte(j.Args[2])) {
				failures[caller] = fmt.Errorf("%w: %.300s", errors.Join(err, errors.New("a wrong answer")), answer)
			}
		}
	}
	var others sync.WaitGroup
	for caller := 1; caller < j.Callers; caller++ {
		others.Go(func() { calls(caller) })
	}
	calls(0)
	others.Wait()
	return errors.Join(failures...)
}

func overHTTP(url string) func(string, bool) ([]byte, error) {
	transport, session := &http.Transport{MaxIdleConnsPerHost: 64, DisableCompression: true}, ""
	if strings.HasPrefix(url, client.HarnessURL) {
		transport = client.NewHarness().Transport
	}
	return func(message string, _ bool) ([]byte, error) {
		request, err := http.NewRequest(http.MethodPost, url, strings.NewReader(message))
		if err != nil {
			return nil, err
		}
		request.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
		if session != "" {
			request.Header.Set("Mcp-Session-Id", session)
		}
		response, err := transport.RoundTrip(request)
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		if session == "" && response.Header.Get("Mcp-Session-Id") != "" {
			session = response.Header.Get("Mcp-Session-Id")
		}
		return io.ReadAll(response.Body)
	}
}

// overPipes is for one caller at a time.
func overPipes(command []string) (func(string, bool) ([]byte, error), error) {
	cmd := exec.Command(command[0], command[1:]...)
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	cmd.Stderr = os.Stderr
	lines := bufio.NewReader(out)
	return func(message string, answered bool) (line []byte, err error) {
		_, err = io.WriteString(in, message+"\n")
		for answered && err == nil && !bytes.Contains(line, []byte(`"id":`)) {
			line, err = lines.ReadBytes('\n')
		}
		return line, err
	}, errors.Join(inErr, outErr, cmd.Start())
}
