// What the programs know: the maps, and the types that Go is generated from.
// Changing any of them means raising layoutVersion in pkg/egress.
#pragma once

#include <stdbool.h>
#include <linux/bpf.h>
#include <linux/errno.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define DROP 0
#define PASS 1

#define AF_INET 2
#define AF_INET6 10
#define SOCK_STREAM 1
#define SOCK_DGRAM 2
#define IPPROTO_TCP 6
#define IPPROTO_UDP 17
#define IPPROTO_MPTCP 262
#define INADDR_LOOPBACK 0x7f000001

enum limit {
	MAX_TASKS = 16384,
	MAX_FLOWS = 16384, // open at once, per task
	MAX_NAME = 253,
	RING_BYTES = 4 << 20,
};

// The names are those of pkg/event. Zero is not a verdict, so it denies.
enum reason {
	NO_VERDICT,
	WOULD_DENY,
	GRANTED,
	UNLISTED,
	DENY_RULE,
	QUIET,
	RATCHETED,
	EXPIRED,
	SERVER_NAME,
	NO_SERVER_NAME,
	ECH,
	BAD_HELLO,
	LOOPBACK,
	INBOUND,
	SOCKET_KIND,
	IP_OPTIONS,
	LIMIT,
	PRIVATE_ADDRESS,
	FORBIDDEN_ADDRESS,
	SEARCH_DOMAIN,
	WRONG_HOST,
	WRONG_METHOD,
	WRONG_PATH,
	BAD_REQUEST,
	REASONS,
	// Outcomes on loopback that are no decision of policy, and so no event.
	OWN_SOCKET,
	NO_SOCKET,
};

// A task is one slot of an array that the daemon maps into its memory, so
// that a transition is a single store and no element is ever freed under a
// reader. The daemon writes the first part, the programs the rest.
struct task {
	__u64 cgroup;   // the slot's generation; zero while it is free
	__u64 live;     // one bit for each capability that is still held
	__u64 deadline; // on CLOCK_BOOTTIME
	__u64 graph;    // the root task's cgroup
	__u64 ech;      // the capabilities that accept an encrypted hello
	__u32 version;
	__u32 ruleset; // owner of the template's address rules, or zero
	__u8 service_address[4];
	__u8 service_port[2];
	__u8 dns_port[2];
	__u32 records_read;
	__u32 logged; // events handed to the log, to tell after a crash how many it missed
	__u64 unmet;    // one bit for each label of a destination that is not acknowledged yet
	__u64 observed; // the bit through which observe mode opens what is unlisted

	__u64 records_written;
	__u64 records_lost;
	__u64 sent;
	__u64 received;
	__u64 open_flows;
	// Counted here, not from records, so that the totals are exact even when
	// the ring overflows or the daemon is down.
	__u64 decisions[REASONS];
};

// IPv4 is stored as mapped IPv6, so that there is one path for both.
struct endpoint {
	__be32 address[4];
	__be16 port;
	__u8 protocol;
	__u8 unused;
};

struct process {
	__u32 pid;
	__u8 name[16];
};

// A flow is what the daemon needs to name a connection and to destroy it.
struct flow {
	__u64 cookie;
	__u64 grant; // the capabilities of which one must be live
	struct endpoint local;
	struct endpoint peer;
	struct endpoint intended; // the peer, but for a connection that the daemon carries
	struct process process;
	__u32 device;
	__u32 name; // the checked server name's id, or zero
};

enum role {
	TASK_SOCKET,
	DNS_SOCKET,     // the daemon's, for one task
	SERVICE_SOCKET, // the daemon's, for all tasks of a network namespace
};

// What a task calls the daemon for, in the last bits of the address.
enum service {
	SERVICE_DNS,
	SERVICE_API,
	SERVICE_HARNESS,
	SERVICE_RELAY, // a connection that was meant for the network
	SERVICE_BITS = 3,
};

enum phase {
	UNJUDGED, // not connected yet, or accepted from a listener
	LOCAL,
	OPEN,
	REFUSED,
};

struct socket_state {
	__u64 cgroup;
	__u32 slot;
	__u8 role;
	__u8 phase;
	bool inspect; // the TLS hello is under watch
	bool doomed;  // the daemon has been asked to destroy the socket
	struct flow flow;
	struct endpoint believed; // where the program believes that a redirected socket leads
	__u32 first_seq;
	__u64 gates;      // the labels that the connection waits for
	__u64 name_gates; // those that it may, until its server name is known
};

// A rule belongs to a template's ruleset, or to the slot of the task that
// learned it. The trie matches all but the port exactly.
struct rule_key {
	__u32 prefix_bits;
	__u32 owner;
	__u32 name; // zero for the union of all names at the address
	__be32 address[4];
	__u8 address_bits;
	__u8 protocol; // zero for a port that the host may reach
	__be16 port;
};

// As in pkg/policy.
enum mark {
	MEDIATED = 1,
	TUNNELLED = 2,
	DIRECT = 4,
	UNOBSERVED = 8,
};

struct grant {
	__u64 address; // capabilities that grant it whatever is sent
	__u64 name;    // those that grant it to a checked server name
	__u64 gates;
	__u64 name_gates;
	bool deny;
	bool quiet;
	__u8 marks;
	__u8 unused[5];
};

// A ruleset lists the lengths of its address prefixes.
struct ruleset {
	__u8 count;
	__u8 address_bits[129];
};

struct name_key {
	__u32 prefix_bits;
	__u16 slot;
	__u8 name[MAX_NAME + 1];
};

// Big-endian, so that the trie keeps a task's flows together and in order.
struct flow_key {
	__u32 prefix_bits;
	__u8 cgroup[8];
	__u8 cookie[8];
};

struct caller_key {
	__u32 slot;
	__be32 address; // for TCP, where a port alone could be two sockets'
	__u16 port;
	__u16 protocol;
};

struct caller {
	struct process process;
	struct endpoint intended; // for SERVICE_RELAY
	__u32 marks;
};

#define KEY_BITS(type) (8 * (sizeof(type) - sizeof(__u32)))

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, MAX_TASKS);
	__type(key, __u32);
	__type(value, struct task);
} tasks SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_TASKS);
	__type(key, __u64);   // cgroup
	__type(value, __u32); // slot
} slots SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 2 * MAX_TASKS);
	__type(key, __u32);
	__type(value, struct ruleset);
} rulesets SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_SK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC | BPF_F_CLONE);
	__type(key, int);
	__type(value, struct socket_state);
} sockets SEC(".maps");

// A trie reserves nothing, so it needs no ceiling that tasks would share: the
// limits are per task.
#define TRIE(key_type, value_type)                    \
	struct {                                      \
		__uint(type, BPF_MAP_TYPE_LPM_TRIE);  \
		__uint(map_flags, BPF_F_NO_PREALLOC); \
		__uint(max_entries, 0x7fffffff);      \
		__type(key, key_type);                \
		__type(value, value_type);            \
	}

TRIE(struct rule_key, struct grant) rules SEC(".maps");
TRIE(struct name_key, __u32) names SEC(".maps");
TRIE(struct flow_key, struct flow) flows SEC(".maps");

// Who last called the daemon's listeners from a port.
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 8192);
	__type(key, struct caller_key);
	__type(value, struct caller);
} callers SEC(".maps");

// An attempt is one thing that a task's socket is trying to do.
struct attempt {
	struct task *task;
	struct socket_state *socket;
	struct endpoint peer;
	bool at_home; // the peer is one of the host's own addresses
	struct grant grant;
};

static __always_inline struct task *task_of(const struct socket_state *socket)
{
	__u32 slot = socket->slot;
	struct task *task = bpf_map_lookup_elem(&tasks, &slot);

	// A socket that outlived its task must gain nothing from the slot's next.
	return task && task->cgroup && task->cgroup == socket->cgroup ? task : NULL;
}

// begin returns false for a socket of no task, which may do nothing.
static __always_inline bool begin(struct attempt *attempt, void *sk)
{
	attempt->socket = bpf_sk_storage_get(&sockets, sk, NULL, 0);
	if (!attempt->socket)
		return false;
	attempt->task = task_of(attempt->socket);
	return attempt->task;
}

static __always_inline void note_process(struct socket_state *socket)
{
	struct process *process = &socket->flow.process;

	process->pid = bpf_get_current_pid_tgid() >> 32;
	bpf_get_current_comm(process->name, sizeof(process->name));
}
