package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/ratchet"
)

// policyExplainFlags describe a connection beyond its destination, or a call beyond its name.
type policyExplainFlags struct {
	policyFlags
	callFacts
	address, serverName, method string
	ech                         bool
}

func policyExplainCommand() *cobra.Command {
	var flags policyExplainFlags
	trouble := func(err error) error { return &exitError{status: 2, err: err} } // 1 is a denial
	cmd := &cobra.Command{
		Use:   "explain [NAME|FILE] DEST|TOOL",
		Short: "Say whether a task could reach a destination or make a call, and why",
		Long: "Say whether a task could reach a destination, or make a call, and why. A call is a tool's\n" +
			"name, or tool:NAME, resource:URI or prompt:NAME. Nothing is looked up or sent.\n" +
			"The exit status is 0 if it is allowed, 1 if it is denied and 2 on an error.",
		Example: "  papd policy explain reconcile support.processor.example --label protected\n" +
			`  papd policy explain reconcile refund --args '{"amount": 100}'`,
		RunE: func(cmd *cobra.Command, args []string) error {
			report, err := flags.explain(args, cmd.Flags().Changed("server-name"))
			if err == nil {
				err = printPolicyReport(cmd.OutOrStdout(), report, flags.json)
			}
			switch {
			case err != nil:
				return trouble(err)
			case report.Decision != event.Allow:
				return &exitError{status: 1}
			}
			return nil
		},
	}
	flags.register(cmd)
	cmd.Flags().StringVar(&flags.address, "address", "", "the `ADDRESS` that the name resolves to (default: a public one)")
	cmd.Flags().StringVar(&flags.serverName, "server-name", "", "the `NAME` in the TLS hello, or \"\" for none (default: DEST's)")
	cmd.Flags().StringVar(&flags.method, "method", http.MethodGet, "the `METHOD` of a request to a URL")
	cmd.Flags().BoolVar(&flags.ech, "ech", false, "the TLS hello has the ECH extension, as a browser's does")
	cmd.Flags().StringVar(&flags.args, "args", "", "a call's arguments, as `JSON`")
	cmd.Flags().StringVar(&flags.principal, "principal", "", "the `USER` for whom a call is made (default: you)")
	cmd.Flags().StringVar(&flags.at, "at", "", "the `TIME` of a call, in RFC 3339 (default: now)")
	cmd.Flags().IntVar(&flags.calls, "calls", 0, "the `NUMBER` of earlier calls")
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return trouble(err) })
	return cmd
}

func (f *policyExplainFlags) explain(args []string, hasServerName bool) (policyExplanation, error) {
	if len(args) < 1 || len(args) > 2 {
		return policyExplanation{}, errors.New("give a template, if any, and one destination, as in: papd policy explain agent.yaml example.com")
	}
	last := len(args) - 1
	if last == 0 && f.template == "" && policy.IsFileName(args[0]) {
		return policyExplanation{}, errors.New("give a destination after the template")
	}
	t, state, err := f.load(args[:last])
	if err != nil {
		return policyExplanation{}, err
	}
	if call, isCall := callOf(t, args[last]); isCall || f.args != "" {
		return f.callFacts.explain(t, state, call)
	}
	return f.explainConnection(t, state, args[last], hasServerName)
}

func (f *policyExplainFlags) explainConnection(t *policy.Template, state ratchet.State, destination string, hasServerName bool) (policyExplanation, error) {
	d, tls, err := parseAttempt(destination)
	if err != nil {
		return policyExplanation{}, err
	}
	c, err := f.connection(d, tls, hasServerName)
	if err != nil {
		return policyExplanation{}, err
	}
	v := t.Explain(c, state.Live)
	report := policyExplanation{
		Resource: d.String(), Decision: event.Deny, Reason: v.Reason, Component: event.Network,
		State: state.Name, Version: state.Version, Capabilities: t.Names(v.Bits),
	}
	if v.Reason.Allows() {
		report.Decision, report.Labels = event.Allow, v.Labels
	}
	if v.AtLookup {
		report.Component = event.DNS
	}
	if v.Rule != nil {
		report.Rule = v.Rule.String()
	}
	if v.Rule != nil && v.Rule.Line != 0 {
		report.File, report.Line = t.Source.File, v.Rule.Line
	}
	if report.Detail = report.detail(); v.Mediated && v.Reason.Allows() {
		return f.explainRequest(t, state, c, destination)
	}
	return report, nil
}

// explainRequest goes on where the kernel would hand a connection to the harness.
func (f *policyExplainFlags) explainRequest(t *policy.Template, state ratchet.State, c policy.Connection, destination string) (policyExplanation, error) {
	r := policy.Request{Site: policy.Site{TLS: c.Hello.TLS, Host: cmp.Or(c.Name, c.Address.String()), Port: c.Port}, Method: strings.ToUpper(f.method)}
	path := "/"
	if u, err := url.Parse(destination); err == nil && u.Host != "" {
		path, r.Query = cmp.Or(u.RawPath, u.EscapedPath(), path), u.RawQuery
	}
	ruling := policy.RequestRuling{Reason: event.BadRequest}
	var err error
	if r.Path, err = policy.ParsePath(path); err != nil {
		ruling.Detail = err.Error()
	} else {
		ruling = t.DecideRequest(r, state.Labels)
	}
	report := policyExplanation{
		Resource: r.URL() + r.Path.String(), Decision: event.Deny, Reason: ruling.Reason, Component: event.Harness,
		State: state.Name, Version: state.Version, Detail: r.Method + ": " + ruling.Detail,
	}
	for _, capability := range t.Capabilities {
		if capability.Name == ruling.Capability {
			report.Capabilities, report.Rule = []string{capability.Name}, capability.Name
			report.File, report.Line = t.Source.File, capability.To[0].Line
		}
	}
	if ruling.Reason == event.Granted {
		report.Decision, report.Labels, report.Credential = event.Allow, ruling.Labels, ruling.Credential
	}
	return report, nil
}

// parseAttempt reads one destination, and says whether it is spoken to in TLS.
// It takes any web URL, as that is what people have at hand.
func parseAttempt(text string) (d policy.Destination, tls bool, err error) {
	if u, err := url.Parse(text); err == nil && (u.Scheme == "http" || u.Scheme == "https") {
		scheme, port := "tcp://", "80"
		if tls = u.Scheme == "https"; tls {
			port = "443"
		}
		if _, notAddress := netip.ParseAddr(u.Hostname()); tls && notAddress != nil {
			scheme = "tls://"
		}
		text = scheme + net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))
	}
	d, err = policy.ParseDestination(text)
	if err == nil && (strings.Contains(d.Name, "*") || d.Ports.First != d.Ports.Last || d.Name == "" && !d.Prefix.IsSingleIP()) {
		err = fmt.Errorf("%s: explain takes one host and one port, not a wildcard or a range", d)
	}
	return d, tls || d.Scheme == policy.SchemeTLS, err
}

func (f *policyExplainFlags) connection(d policy.Destination, tls, hasServerName bool) (c policy.Connection, err error) {
	c = policy.Connection{Protocol: policy.TCP, Name: d.Name, Address: d.Prefix.Addr(), Port: d.Ports.First}
	c.Hello = policy.Hello{TLS: tls || hasServerName || f.ech, ServerName: d.Name, ECH: f.ech}
	if hasServerName {
		c.Hello.ServerName = f.serverName
	}
	if d.Scheme == policy.SchemeUDP {
		c.Protocol = policy.UDP
	}
	switch {
	case c.Protocol == policy.UDP && c.Hello.TLS:
		err = errors.New("--server-name and --ech describe a TLS hello, which udp:// doesn't have")
	case f.address != "" && d.Name == "":
		err = errors.New("--address is what a name resolves to, and the destination has no name")
	case f.address != "":
		if c.Address, err = netip.ParseAddr(f.address); err != nil {
			err = fmt.Errorf("--address: %q is not an IP address", f.address)
		}
	}
	return c, err
}

type policyExplanation struct {
	Resource     string          `json:"resource"`
	Decision     event.Decision  `json:"decision"`
	Reason       event.Reason    `json:"reason"`
	Component    event.Component `json:"component"`
	State        string          `json:"state"`
	Version      uint32          `json:"version"`
	Capabilities []string        `json:"capabilities,omitempty"`
	Rule         string          `json:"rule,omitempty"`
	File         string          `json:"file,omitempty"`
	Line         int             `json:"line,omitempty"`
	Detail       string          `json:"detail"`
	// Arguments and Labels are those with which an allowed call would run.
	Arguments  json.RawMessage `json:"arguments,omitempty"`
	Labels     []string        `json:"labels,omitempty"`
	Credential string          `json:"credential,omitempty"`
}

func (e policyExplanation) detail() string {
	names := strings.Join(e.Capabilities, ", ")
	if e.Reason == event.Unlisted && e.Rule != "" {
		return "an exception takes this port away"
	}
	return map[event.Reason]string{
		event.Granted:          "granted by " + names,
		event.WouldDeny:        "no rule names it, and only mode: observe lets it through",
		event.Unlisted:         "no rule names it; --allow " + e.Resource + " would",
		event.Loopback:         "the host's loopback is closed; --allow " + e.Resource + " would open that port",
		event.DenyRule:         "the deny list names it",
		event.Quiet:            "a quiet list names it",
		event.Ratcheted:        "the state " + e.State + " does not keep " + cmp.Or(names, "what observe mode opens"),
		event.BadHello:         "a TLS rule covers this port, so the connection must start with a TLS hello",
		event.NoServerName:     "a TLS rule covers this port, so the hello must name the server",
		event.ServerName:       "the hello must name a server that the task resolved to this address",
		event.ECH:              "the hello has ECH, which needs allow_ech or the browser preset",
		event.PrivateAddress:   "the name resolves to a private address, which needs allow_private",
		event.ForbiddenAddress: "no name opens a loopback, link-local, metadata or multicast address",
	}[e.Reason]
}

func (e policyExplanation) writeText(b *strings.Builder) {
	fmt.Fprintf(b, "%s %s (%s): %s\n", e.Decision, e.Resource, e.Reason, e.Detail)
	switch {
	case e.Line != 0:
		fmt.Fprintf(b, "  rule: %s (%s:%d)\n", e.Rule, e.File, e.Line)
	case e.Rule != "":
		fmt.Fprintf(b, "  rule: %s (--allow)\n", e.Rule)
	}
	if e.Arguments != nil {
		fmt.Fprintf(b, "  runs with: %s\n", e.Arguments)
	}
	if e.Credential != "" {
		fmt.Fprintf(b, "  sent with the credential: %s\n", e.Credential)
	}
	if len(e.Labels) > 0 {
		fmt.Fprintf(b, "  its response is held until the task has met: %s\n", list(e.Labels))
	}
}
