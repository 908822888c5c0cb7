package client

import (
	"time"

	"github.com/papd/papd/pkg/event"
)

// A Dispatch asks for a new task. The zero value asks for one that reaches
// nothing.
type Dispatch struct {
	// Template names an installed template. File and Text give one of the
	// caller's own instead; File is used in messages only.
	Template string `json:"template,omitempty"`
	File     string `json:"file,omitempty"`
	Text     []byte `json:"text,omitempty"`
	// Allow adds destinations and presets.
	Allow []string `json:"allow,omitempty"`
	// Registries holds the caller's settings for the package-manager presets
	// that Text and Allow name.
	Registries map[string]Registry `json:"registries,omitempty"`
	// Labels are met before the task starts.
	Labels []string `json:"labels,omitempty"`
	// Inputs are what the task is given to work on: "result:ID", or a file's real path.
	// The task starts with their labels.
	Inputs []string `json:"inputs,omitempty"`
	// Stdin is the path of the task's standard input, or "-" for a stream. It counts
	// as an input if the template has the key "inputs".
	Stdin string `json:"stdin,omitempty"`
	// TTL shortens the template's.
	TTL time.Duration `json:"ttl_ns,omitempty"`
	// Actor is the program that will run, for the log.
	Actor string `json:"actor,omitempty"`
	// Principal lets root dispatch for another user, by uid.
	Principal *uint32 `json:"principal,omitempty"`
	// NetworkOf lets root name a process whose network namespace the task will
	// run in, if that is not the caller's. DNS is served there.
	NetworkOf int `json:"network_of,omitempty"`
	// Adopt makes an existing cgroup the task. It is root's alone.
	Adopt *Adoption `json:"adopt,omitempty"`
}

// A Registry is where a package manager fetches from.
type Registry struct {
	To  []string          `json:"to"`
	Env map[string]string `json:"env,omitempty"`
}

// An Adoption names a container's cgroup.
type Adoption struct {
	Cgroup string `json:"cgroup"`
	// PID is the container's first process, when an OCI runtime has created
	// it but not started it. Otherwise the cgroup must be empty.
	PID int `json:"pid,omitempty"`
}

// A Task is a running or recently ended task.
type Task struct {
	ID        string    `json:"id"`
	Parent    string    `json:"parent,omitempty"`
	Template  string    `json:"template"`
	Policy    string    `json:"policy"`
	Principal string    `json:"principal"`
	Actor     string    `json:"actor"`
	Cgroup    string    `json:"cgroup"`
	Started   time.Time `json:"started"`
	Deadline  time.Time `json:"deadline"`
	// Mode is empty for a task that is enforced in full.
	Mode event.Mode `json:"mode,omitempty"`
	// CA is the certificate, in PEM, with which its harness answers for the hosts at the request depth.
	CA string `json:"ca,omitempty"`

	State   string   `json:"state"`
	Version uint32   `json:"version"`
	Labels  []string `json:"labels"`
	Live    []string `json:"live"`
	Removed []string `json:"removed"`

	Flows  uint64 `json:"flows"` // allowed so far
	Denied uint64 `json:"denied"`
	// WouldDeny counts the connections and lookups that only observe mode allowed.
	WouldDeny uint64      `json:"would_deny,omitempty"`
	Bytes     event.Bytes `json:"bytes"`
	// Ended is why the task ended, or empty while it lives.
	Ended event.Reason `json:"ended,omitempty"`
}

// A Launch is a new task, and what the caller needs to start its process.
type Launch struct {
	Task
	// Ticket admits one process to the task: see [Client.Enter].
	Ticket  string  `json:"ticket"`
	Sandbox Sandbox `json:"sandbox"`
}

// A Sandbox is what a template says about the task's process.
type Sandbox struct {
	Write   []string          `json:"write"`
	Hide    []string          `json:"hide,omitempty"`
	Sockets []string          `json:"sockets,omitempty"`
	PassEnv []string          `json:"pass_env,omitempty"`
	SetEnv  map[string]string `json:"set_env,omitempty"`
	// Secret holds the daemon's own files, which no task may see.
	Secret []string `json:"secret,omitempty"`
	// Harness is the directory of the socket at which tasks reach their harnesses.
	Harness string `json:"harness"`
}

// A Transition acknowledges a label: the kernel enforces the new state and the
// revoked connections are closed.
type Transition struct {
	Task
	// Changed is false if the task had met the label already.
	Changed bool `json:"changed"`
	Closed  int  `json:"closed"`
}

// A Report describes a task that has ended.
type Report struct {
	Task
	Denials []Denial `json:"denials,omitempty"`
	// Omitted counts the denials that did not fit in Denials.
	Omitted uint64 `json:"omitted,omitempty"`
	// Last is set when a daemon that lives only for its tasks stops with this one.
	Last bool `json:"last,omitempty"`
}

// A Denial sums the refusals of one resource for one reason.
type Denial struct {
	Resource string       `json:"resource"`
	Reason   event.Reason `json:"reason"`
	Count    uint64       `json:"count"`
	// Call is set if the harness refused, and not the network.
	Call bool `json:"call,omitempty"`
	// Allow is the destination that would let it through, if one would.
	Allow string `json:"allow,omitempty"`
}

// A LogQuery selects events. Its zero value selects all that the caller may see.
type LogQuery struct {
	Task      string
	Template  string
	Principal string
	Denied    bool
	Since     time.Time
	Follow    bool
}

// The bodies of the smaller requests and answers.
type (
	// An Entry asks to join a task.
	Entry struct {
		Ticket string `json:"ticket"`
	}
	// A Labelling asks for a transition.
	Labelling struct {
		Label string `json:"label"`
	}
	// An Exit gives a command's exit status.
	Exit struct {
		Status int `json:"status"`
	}
	// A Draining asks the daemon to stop.
	Draining struct {
		Force bool `json:"force"`
	}
	// Reloaded names the installed templates.
	Reloaded struct {
		Templates []string `json:"templates"`
	}
)

// ErrorTrailer is the HTTP trailer that holds an error met while the log was
// being sent.
const ErrorTrailer = "Papd-Error"
