package event

// A Reason says why. The zero value is no reason at all, and never allows.
type Reason string

// The reasons for which traffic is allowed.
const (
	Granted   Reason = "granted"
	WouldDeny Reason = "would_deny" // it is unlisted, and the template's mode is Observe
)

// Allows reports whether the reason is one of those.
func (r Reason) Allows() bool { return r == Granted || r == WouldDeny }

// The reasons for which traffic or a lookup is denied.
const (
	Unlisted         Reason = "unlisted"          // no rule names the destination
	DenyRule         Reason = "deny_rule"         // the template's deny list names it
	Quiet            Reason = "quiet"             // a quiet list names it
	Ratcheted        Reason = "ratcheted"         // a transition removed the capability
	Expired          Reason = "expired"           // the task is past its deadline, or has ended
	ServerName       Reason = "server_name"       // the TLS server name is not allowed at this address
	NoServerName     Reason = "no_server_name"    // the TLS hello names no server
	ECH              Reason = "ech"               // the hello hides its name and allow_ech is off
	BadHello         Reason = "bad_hello"         // not a TLS hello, or one that can't be checked
	Loopback         Reason = "loopback"          // a loopback socket that is not the task's
	Inbound          Reason = "inbound"           // an outsider called the task
	SocketKind       Reason = "socket_kind"       // neither TCP nor UDP
	IPOptions        Reason = "ip_options"        // IP options or extension headers
	Limit            Reason = "limit"             // the task is at one of its limits
	PrivateAddress   Reason = "private_address"   // the name resolves to a private address
	ForbiddenAddress Reason = "forbidden_address" // it resolves to an address that no name opens
	SearchDomain     Reason = "search_domain"     // an allowed name with a search domain appended
)

// The further reasons for which an HTTP request is denied, besides BadRequest.
const (
	WrongHost   Reason = "host"   // it names another host than its connection is to
	WrongMethod Reason = "method" // no rule for its path has its method
	WrongPath   Reason = "path"   // no rule for its host has its path
)

// The reasons for the steps in a task's life.
const (
	Dispatched Reason = "dispatched"
	Labelled   Reason = "labelled"
	Restarted  Reason = "restarted"
	Exited     Reason = "exited"
	Ended      Reason = "ended" // by an operator, or with its parent
	Deadline   Reason = "deadline"
	Overflow   Reason = "overflow"
)

// The reasons for the daemon's own events. A Gap's is Restarted if papd can't tell more.
const (
	Added   Reason = "added"
	Changed Reason = "changed"
	Removed Reason = "removed"
	Stopped Reason = "stopped" // the last daemon closed the log in order
	Killed  Reason = "killed"  // it was killed, or crashed, or lost power
	MaxAge  Reason = "max_age"
	MaxSize Reason = "max_size"
)

// Denials lists every reason that papd_egress_denied_total counts.
func Denials() []Reason {
	return []Reason{
		Unlisted, DenyRule, Quiet, Ratcheted, Expired, ServerName, NoServerName, ECH, BadHello,
		Loopback, Inbound, SocketKind, IPOptions, Limit, PrivateAddress, ForbiddenAddress, SearchDomain,
		WrongHost, WrongMethod, WrongPath, BadRequest,
	}
}

// The reasons for which a call is denied, besides Unlisted, DenyRule, Ratcheted and Limit.
const (
	BadRequest        Reason = "bad_request"        // malformed or ambiguous JSON, or too slow
	BadArguments      Reason = "arguments"          // a constraint does not hold
	Condition         Reason = "condition"          // "when" is false, or failed
	OutsideWindow     Reason = "time_window"        // "during" does not hold
	MaxCalls          Reason = "max_calls"          // the rule is used up
	NotGranted        Reason = "not_granted"        // sampling or the like is not in "allow"
	BadRule           Reason = "bad_rule"           // the rule names what the server does not have
	DefinitionChanged Reason = "definition_changed" // the tool is not the one that was pinned
	UnknownResult     Reason = "unknown_result"     // no such result was stored for this tool
)

// The reasons for which a response is not released, besides Ratcheted.
const (
	UpstreamFailed Reason = "upstream_failed" // the server hung, crashed or made no sense
	TooLarge       Reason = "too_large"
	Unacknowledged Reason = "unacknowledged" // the transition did not complete
	Cancelled      Reason = "cancelled"      // the task gave up on it
)

// CallDenials lists every reason that papd_tool_denied_total counts.
func CallDenials() []Reason {
	return []Reason{
		Unlisted, DenyRule, Ratcheted, Limit, BadRequest, BadArguments, Condition, OutsideWindow, MaxCalls, NotGranted,
		BadRule, DefinitionChanged, UnknownResult, UpstreamFailed, TooLarge, Unacknowledged, Cancelled,
	}
}
