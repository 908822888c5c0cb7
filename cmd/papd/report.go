package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
)

// explanations say why, where the reason's name alone would not.
var explanations = map[event.Reason]string{
	event.Unlisted:         "no rule names it",
	event.DenyRule:         "the template's deny list names it",
	event.Ratcheted:        "the ratchet removed it",
	event.ServerName:       "that server name is not allowed at that address",
	event.NoServerName:     "the TLS hello names no server",
	event.ECH:              "the TLS hello may hide its name; see allow_ech and the browser preset",
	event.BadHello:         "the rule is for TLS, and this was not (see tcp://), or the program does not trust $PAPD_CA",
	event.Loopback:         "that port is not the task's own",
	event.Inbound:          "a call from outside the task; see listen",
	event.SocketKind:       "only TCP and UDP are possible",
	event.PrivateAddress:   "it resolves to a private address; a template's rule can say allow_private: true",
	event.WrongHost:        "the request names another host than its connection is to",
	event.WrongMethod:      "no rule for that path has its method",
	event.WrongPath:        "no rule for that host has its path",
	event.BadArguments:     "its arguments are outside the rule",
	event.NotGranted:       "the rule's \"allow\" does not list that",
	event.BadRule:          "the rule names what the server does not have; see papd tool list",
	event.ForbiddenAddress: "it resolves to a loopback, link-local or this host's own address",
}

// printDenials says what was denied, and what would allow it.
func (f *runFlags) printDenials(report *client.Report) {
	if report.WouldDeny > 0 {
		notify(fmt.Sprintf("enforced, the template would have denied %d lookups and connections; see papd review %s",
			report.WouldDeny, strings.TrimSuffix(report.Template, "+allow")))
	}
	var remedies []string
	for _, denial := range report.Denials {
		line := "denied " + denial.Resource
		if denial.Count > 1 {
			line += fmt.Sprintf(" (%d times)", denial.Count)
		}
		line += ": " + string(denial.Reason)
		if why := explanations[denial.Reason]; why != "" {
			line += ", " + why
		}
		// One line at a time, so that a name can't start one of its own.
		notify(strings.ReplaceAll(line, "\n", `\n`))
		if denial.Allow != "" && !slices.Contains(remedies, denial.Allow) {
			remedies = append(remedies, denial.Allow)
		}
	}
	if report.Omitted > 0 {
		notify(fmt.Sprintf("and %d more; see papd log --denied --task %s", report.Omitted, report.ID))
	}
	if len(remedies) == 0 {
		return
	}

	var flags, quoted []string
	for _, destination := range remedies {
		quoted = append(quoted, strconv.Quote(destination))
		if strings.Contains(destination, "[") {
			destination = "'" + destination + "'"
		}
		flags = append(flags, "--allow "+destination)
	}
	notify("to allow that, add: " + strings.Join(flags, " "))
	if f.template != "" {
		notify("or under egress in the template: extra: {to: [" + strings.Join(quoted, ", ") + "]}")
	}
}
