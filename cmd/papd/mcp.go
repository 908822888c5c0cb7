package main

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/papd/papd/pkg/bridge"
	"github.com/papd/papd/pkg/client"
)

func mcpCommand() *cobra.Command {
	var listen string
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Serve the task's tools over MCP, from inside it",
		Long: `Mcp is the task's harness as an MCP server, on standard input and output. Give an
MCP client "papd mcp" as a server's command, and it needs nothing else.

With --listen it serves streamable HTTP at /mcp instead, on the task's own loopback.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			harness := client.NewHarness()
			// Starts the harness while the client is still getting ready.
			conn, err := harness.Transport.DialContext(cmd.Context(), "", "")
			if err != nil {
				return outsideTask(err)
			}
			if err := conn.Close(); err != nil || listen == "" {
				return errors.Join(err, bridge.Serve(cmd.Context(), harness.Transport, cmd.InOrStdin(), cmd.OutOrStdout()))
			}
			return serveOnLoopback(listen, harness.Transport)
		},
	}
	cmd.Flags().StringVar(&listen, "listen", "", "serve HTTP at this loopback `ADDRESS:PORT`")
	return cmd
}

func serveOnLoopback(address string, transport http.RoundTripper) error {
	if !strings.Contains(address, ":") {
		address = ":" + address
	}
	if strings.HasPrefix(address, ":") {
		address = "127.0.0.1" + address
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	defer listener.Close()
	if !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		return fmt.Errorf("--listen: %s is not on the task's loopback; use 127.0.0.1:PORT", address)
	}
	notify(fmt.Sprintf("serving MCP at http://%s/mcp", listener.Addr()))
	target, err := url.Parse(client.HarnessURL)
	if err != nil {
		return err
	}
	proxy := &httputil.ReverseProxy{
		Transport: transport, Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusBadGateway)
			_ = printJSON(w, client.Interrupted(err)) // only if the client has gone
		},
	}
	return http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Otherwise a quick response closes the request's body under the transport,
		// which then cuts that response short.
		_ = http.NewResponseController(w).EnableFullDuplex()
		proxy.ServeHTTP(w, r)
	}))
}
