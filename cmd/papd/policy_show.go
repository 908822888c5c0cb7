package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/ratchet"
)

func policyShowCommand() *cobra.Command {
	var flags policyFlags
	cmd := &cobra.Command{
		Use:     "show [NAME|FILE]",
		Short:   "Print what a template means, with its presets written out",
		Example: "  papd policy show reconcile --label protected\n  papd policy show --allow pip",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			t, state, err := flags.load(args)
			if err != nil {
				return err
			}
			return printPolicyReport(cmd.OutOrStdout(), summarisePolicy(t, state), flags.json)
		},
	}
	flags.register(cmd)
	return cmd
}

type policySummary struct {
	File         string             `json:"file,omitempty"`
	Policy       string             `json:"policy"`
	TTL          string             `json:"ttl"`
	Mode         event.Mode         `json:"mode,omitempty"`
	Principals   []string           `json:"principals,omitempty"`
	State        string             `json:"state"`
	Version      uint32             `json:"version"`
	Capabilities []policyCapability `json:"capabilities"`
	Tools        []policyTool       `json:"tools,omitempty"`
	Tenant       string             `json:"tenant,omitempty"`
	Inputs       []string           `json:"inputs,omitempty"`
	Deny         []string           `json:"deny,omitempty"`
	Quiet        []string           `json:"quiet,omitempty"`
	Ratchet      []policyState      `json:"ratchet,omitempty"`
	Write        []string           `json:"write"`
	Hide         []string           `json:"hide,omitempty"`
	Sockets      []string           `json:"sockets,omitempty"`
	Listen       []string           `json:"listen,omitempty"`
	Limits       policy.Limits      `json:"limits,omitzero"`
	PassEnv      []string           `json:"pass_env,omitempty"`
	SetEnv       map[string]string  `json:"set_env,omitempty"`
}

type policyCapability struct {
	Name         string   `json:"name"`
	Live         bool     `json:"live"`
	To           []string `json:"to"`
	Rule         []string `json:"rule,omitempty"`
	Preset       bool     `json:"preset,omitempty"`
	AllowPrivate bool     `json:"allow_private,omitempty"`
	AllowECH     bool     `json:"allow_ech,omitempty"`
}

type policyTool struct {
	Name string   `json:"name"`
	Live bool     `json:"live"`
	Rule []string `json:"rule"`
}

type policyState struct {
	Name  string   `json:"name"`
	After []string `json:"after"`
	Keep  []string `json:"keep"`
}

func summarisePolicy(t *policy.Template, state ratchet.State) policySummary {
	s := policySummary{
		File: t.Source.File, Policy: t.Digest, TTL: t.TTL.String(), Mode: t.Mode, Principals: t.Principals,
		State: state.Name, Version: state.Version, Capabilities: []policyCapability{},
		Deny: spellings(t.Deny), Quiet: spellings(t.Quiet),
		Write: t.Write, Hide: t.Hide, Sockets: t.Sockets, Listen: spellings(t.Listen), Limits: t.Limits,
		PassEnv: t.PassEnv, SetEnv: t.SetEnv,
	}
	for i, c := range t.Capabilities {
		s.Capabilities = append(s.Capabilities, policyCapability{
			Name: c.Name, Live: state.Live>>i&1 != 0, To: spellings(c.To), Rule: c.Describe(), Preset: c.Preset, AllowECH: t.ECH>>i&1 != 0,
			AllowPrivate: slices.ContainsFunc(c.To, func(d policy.Destination) bool { return d.AllowPrivate }),
		})
	}
	for _, r := range t.Tools {
		s.Tools = append(s.Tools, policyTool{r.Name, r.Deny || r.KeptIn(state), r.Describe()})
	}
	if s.Tenant = t.Tenant; t.Inputs != nil {
		for _, known := range t.Inputs.Paths {
			s.Inputs = append(s.Inputs, known.Path+": "+list(known.Labels))
		}
		s.Inputs = append(s.Inputs, "any other: "+cmp.Or(strings.Join(t.Inputs.Unknown, ", "), "refused"))
	}
	for i, r := range t.Ratchet.Rules {
		keep := t.Names(r.Keep)
		for _, tool := range t.Tools {
			if tool.KeptIn(ratchet.State{Entered: 1 << i}) {
				keep = append(keep, tool.Name)
			}
		}
		s.Ratchet = append(s.Ratchet, policyState{r.Name, r.After, keep})
	}
	return s
}

func spellings[T fmt.Stringer](items []T) []string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = item.String()
	}
	return texts
}

func (s policySummary) writeText(b *strings.Builder) {
	section := func(title string, lines ...string) {
		for _, line := range lines {
			fmt.Fprintf(b, "%-11s %s\n", title, line)
			title = ""
		}
	}
	section("policy", s.Policy)
	section("ttl", s.TTL)
	if s.Mode != "" {
		section("mode", string(s.Mode)+": until a transition, unlisted public destinations are allowed")
	}
	section("principals", s.Principals...)
	section("state", fmt.Sprintf("%s, version %d", s.State, s.Version))
	if len(s.Capabilities) == 0 {
		section("egress", "nothing")
	}
	for _, c := range s.Capabilities {
		section("egress", c.heading())
		for _, to := range slices.Concat(c.To, c.Rule) {
			section("", "  "+to)
		}
	}
	for _, tool := range s.Tools {
		section("tool", policyCapability{Name: tool.Name, Live: tool.Live}.heading())
		for _, clause := range tool.Rule {
			section("", "  "+clause)
		}
	}
	if s.Tenant != "" {
		section("tenant", s.Tenant)
	}
	section("inputs", s.Inputs...)
	section("deny", s.Deny...)
	section("quiet", s.Quiet...)
	for _, r := range s.Ratchet {
		section("ratchet", fmt.Sprintf("%s: after [%s], keep [%s]", r.Name, strings.Join(r.After, ", "), strings.Join(r.Keep, ", ")))
	}
	if section("write", s.Write...); len(s.Write) == 0 {
		section("write", "nothing")
	}
	section("hide", s.Hide...)
	section("sockets", s.Sockets...)
	section("listen", s.Listen...)
	if s.Limits.Memory != 0 {
		section("memory", fmt.Sprintf("%d MiB", s.Limits.Memory>>20))
	}
	if s.Limits.PIDs != 0 {
		section("pids", fmt.Sprint(s.Limits.PIDs))
	}
	env := slices.Clone(s.PassEnv)
	for _, name := range slices.Sorted(maps.Keys(s.SetEnv)) {
		env = append(env, fmt.Sprintf("%s=%q", name, s.SetEnv[name]))
	}
	section("env", env...)
}

func (c policyCapability) heading() string {
	var notes []string
	for note, applies := range map[string]bool{"removed": !c.Live, "preset": c.Preset, "allow_private": c.AllowPrivate, "allow_ech": c.AllowECH} {
		if applies {
			notes = append(notes, note)
		}
	}
	if len(notes) == 0 {
		return c.Name
	}
	slices.Sort(notes)
	return c.Name + " (" + strings.Join(notes, ", ") + ")"
}
