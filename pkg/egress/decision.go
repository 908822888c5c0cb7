package egress

import (
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/ratchet"
)

// A Decision is one verdict of the kernel, or one connection that was cut.
type Decision struct {
	Time      time.Time
	Operation event.Operation
	Reason    event.Reason
	Version   uint32
	Protocol  policy.Protocol // for Socket, the IP protocol that was asked for
	Peer      netip.AddrPort  // for Accept, the caller's address and the port called
	Host      string          // may be the task's own choice, if the reason is ServerName
	TLS       bool            // Host was read from a hello, or a hello was wanted
	Grant     ratchet.Bits
	Process   event.Process
	// Lost is set, with Lose and nothing else, when that many decisions found
	// no room in the ring.
	Lost uint64
	// Gates is set, with no Reason, when traffic waits for their labels.
	Gates ratchet.Bits
}

var reasons = [bpfReasonREASONS]event.Reason{
	bpfReasonWOULD_DENY:        event.WouldDeny,
	bpfReasonWRONG_HOST:        event.WrongHost,
	bpfReasonWRONG_METHOD:      event.WrongMethod,
	bpfReasonWRONG_PATH:        event.WrongPath,
	bpfReasonBAD_REQUEST:       event.BadRequest,
	bpfReasonGRANTED:           event.Granted,
	bpfReasonUNLISTED:          event.Unlisted,
	bpfReasonDENY_RULE:         event.DenyRule,
	bpfReasonQUIET:             event.Quiet,
	bpfReasonRATCHETED:         event.Ratcheted,
	bpfReasonEXPIRED:           event.Expired,
	bpfReasonSERVER_NAME:       event.ServerName,
	bpfReasonNO_SERVER_NAME:    event.NoServerName,
	bpfReasonECH:               event.ECH,
	bpfReasonBAD_HELLO:         event.BadHello,
	bpfReasonLOOPBACK:          event.Loopback,
	bpfReasonINBOUND:           event.Inbound,
	bpfReasonSOCKET_KIND:       event.SocketKind,
	bpfReasonIP_OPTIONS:        event.IPOptions,
	bpfReasonLIMIT:             event.Limit,
	bpfReasonPRIVATE_ADDRESS:   event.PrivateAddress,
	bpfReasonFORBIDDEN_ADDRESS: event.ForbiddenAddress,
	bpfReasonSEARCH_DOMAIN:     event.SearchDomain,
}

var operations = [...]event.Operation{
	bpfOperationOP_CONNECT: event.Connect,
	bpfOperationOP_SEND:    event.Send,
	bpfOperationOP_ACCEPT:  event.Accept,
	bpfOperationOP_SOCKET:  event.Socket,
	bpfOperationOP_CLOSE:   event.Close,
}

func codeOf(reason event.Reason) int { return max(slices.Index(reasons[:], reason), 0) }

func (t *Task) decision(flow *bpfFlow, operation event.Operation, reason event.Reason) Decision {
	peer := flow.Intended.addrPort()
	helloFault := reason == event.ServerName || reason == event.NoServerName || reason == event.BadHello
	return Decision{
		Operation: operation,
		Reason:    reason,
		Protocol:  policy.Protocol(flow.Intended.Protocol),
		Peer:      peer,
		Host:      t.host(flow.Name, peer.Addr()),
		TLS:       flow.Name != 0 || helloFault,
		Grant:     ratchet.Bits(flow.Grant),
		Process:   flow.Process.event(),
	}
}

func (p *bpfProcess) event() event.Process {
	return event.Process{PID: p.Pid, Name: unix.ByteSliceToString(p.Name[:])}
}
