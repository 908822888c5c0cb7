// The hooks. They are attached to papd's cgroup and to each adopted one, and
// so see every socket that a task makes. The headers hold the decisions.

#include "inbound.h"
#include "redirect.h"
#include "tcp.h"
#include "udp.h"

#define MAX_CGROUP_DEPTH 32
// A SYN that waits for a transition is sent again after this many of the kernel's
// ticks, and not after a second.
#define HELD_SYN_TICKS 16

char program_license[] SEC("license") = "Dual MIT/GPL";

// Types that no map names, kept for the generator.
const struct named_record *exported_record __attribute__((unused));
const struct endpoint *exported_endpoint __attribute__((unused));
const enum limit *exported_limit __attribute__((unused));
const enum reason *exported_reason __attribute__((unused));
const enum operation *exported_operation __attribute__((unused));
const enum service *exported_service __attribute__((unused));
const enum mark *exported_mark __attribute__((unused));
const enum role *exported_role __attribute__((unused));

static __always_inline int fail(int error)
{
	bpf_set_retval(-error);
	return DROP;
}

// The deepest task above a process is its task: a sub-task is a cgroup inside
// its parent's.
static long find_task(__u64 level, struct socket_state **socket)
{
	__u64 cgroup = bpf_get_current_ancestor_cgroup_id(level + 1);
	__u32 *slot;

	if (!cgroup)
		return 1;
	slot = bpf_map_lookup_elem(&slots, &cgroup);
	if (slot) {
		(*socket)->cgroup = cgroup;
		(*socket)->slot = *slot;
	}
	return 0;
}

SEC("cgroup/sock_create")
int papd_create(struct bpf_sock *sk)
{
	struct socket_state *socket;
	struct attempt attempt = {};

	// MPTCP can't be destroyed and opens paths of its own. Programs that ask
	// for it fall back to TCP, so this is no denial.
	if (sk->protocol == IPPROTO_MPTCP)
		return fail(EPROTONOSUPPORT);

	socket = bpf_sk_storage_get(&sockets, sk, NULL, BPF_SK_STORAGE_GET_F_CREATE);
	if (!socket)
		return fail(ENOMEM);
	bpf_loop(MAX_CGROUP_DEPTH, find_task, &socket, 0);
	if (!begin(&attempt, sk))
		return DROP;
	note_process(attempt.socket);

	if ((sk->type == SOCK_STREAM && sk->protocol == IPPROTO_TCP) ||
	    (sk->type == SOCK_DGRAM && sk->protocol == IPPROTO_UDP))
		return PASS;
	attempt.peer.protocol = sk->protocol;
	report(&attempt, OP_SOCKET, SOCKET_KIND, false, NULL);
	return DROP;
}

// A task that shared a port with an outsider would pass that socket off as its own.
static __always_inline int bind_socket(struct bpf_sock_addr *ctx, bool ipv4)
{
	struct attempt attempt = {};
	struct endpoint anywhere = {};
	enum owner owner;

	if (!begin(&attempt, ctx->sk))
		return DROP;
	read_target(ctx, ipv4, &attempt.peer);
	if (!attempt.peer.port)
		return PASS;
	specify(&attempt.peer);
	owner = find_owner(ctx, &attempt, &anywhere);
	return owner == NOBODY || owner == GRAPH ? PASS : fail(EADDRINUSE);
}

// This hook only makes a denial instant. The packets are judged regardless.
static __always_inline int connect_socket(struct bpf_sock_addr *ctx, bool ipv4)
{
	struct attempt attempt = {};
	struct endpoint anywhere = {};
	enum reason reason;

	if (!begin(&attempt, ctx->sk))
		return DROP;
	note_process(attempt.socket);
	attempt.socket->phase = UNJUDGED;
	attempt.socket->doomed = false;
	attempt.socket->flow.name = 0;

	read_target(ctx, ipv4, &attempt.peer);
	if (redirect(&attempt)) {
		write_target(ctx, ipv4, &attempt.peer);
		return PASS;
	}
	// Connecting over UDP sends nothing; resolvers do it to sort addresses.
	if (ctx->protocol != IPPROTO_TCP)
		return PASS;

	specify(&attempt.peer);
	if (is_loopback(&attempt.peer))
		reason = judge_owner(&attempt, find_owner(ctx, &attempt, &anywhere));
	else
		reason = judge_address(&attempt);
	if (reason == GRANTED && attempt.task->open_flows >= MAX_FLOWS)
		reason = LIMIT;

	if (reason == GRANTED && is_relayed(&attempt.grant) && !is_loopback(&attempt.peer)) {
		to_service(&attempt, SERVICE_RELAY);
		write_target(ctx, ipv4, &attempt.peer);
	}
	attempt.socket->gates = attempt.grant.gates;
	if (reason == GRANTED || reason == OWN_SOCKET)
		return PASS;
	if (reason == NO_SOCKET)
		return fail(ECONNREFUSED);
	report(&attempt, OP_CONNECT, reason, false, NULL);
	return DROP;
}

static __always_inline int address_datagram(struct bpf_sock_addr *ctx, bool ipv4)
{
	struct attempt attempt = {};

	if (!begin(&attempt, ctx->sk))
		return DROP;
	read_target(ctx, ipv4, &attempt.peer);
	if (redirect(&attempt))
		write_target(ctx, ipv4, &attempt.peer);
	return PASS;
}

// Resolvers discard an answer that doesn't come from the server that they asked.
static __always_inline int restore_peer(struct bpf_sock_addr *ctx, bool ipv4)
{
	struct attempt attempt = {};

	if (!begin(&attempt, ctx->sk))
		return PASS;
	read_target(ctx, ipv4, &attempt.peer);
	if (was_redirected(&attempt))
		write_target(ctx, ipv4, &attempt.socket->believed);
	return PASS;
}

#define BOTH_FAMILIES(hook, name, function)                \
	SEC("cgroup/" #hook "4")                           \
	int papd_##name##4(struct bpf_sock_addr *ctx)      \
	{                                                  \
		return function(ctx, true);                \
	}                                                  \
	SEC("cgroup/" #hook "6")                           \
	int papd_##name##6(struct bpf_sock_addr *ctx)      \
	{                                                  \
		return function(ctx, false);               \
	}

BOTH_FAMILIES(bind, bind, bind_socket)
BOTH_FAMILIES(connect, connect, connect_socket)
BOTH_FAMILIES(sendmsg, sendmsg, address_datagram)
BOTH_FAMILIES(recvmsg, recvmsg, restore_peer)
BOTH_FAMILIES(getpeername, peer, restore_peer)

// A bare reset says nothing, and without it the other end of a cut connection
// would wait for ever.
static __always_inline bool is_bare_reset(const struct packet *packet)
{
	return packet->flags & TCP_FLAG_RST && !packet->length;
}

static __always_inline struct bpf_sock *socket_of(struct __sk_buff *skb)
{
	struct bpf_sock *sk = skb->sk;

	return sk ? bpf_sk_fullsock(sk) : NULL;
}

// Only what a capability granted is counted, and so not the task's own loopback.
static __always_inline int count(int verdict, __u64 *total, const struct attempt *attempt, const struct packet *packet)
{
	if (verdict != PASS)
		return DROP;
	if (packet->length && granting(&attempt->grant))
		__sync_fetch_and_add(total, packet->length);
	return PASS;
}

SEC("cgroup_skb/egress")
int papd_egress(struct __sk_buff *skb)
{
	struct bpf_sock *sk = socket_of(skb);
	struct attempt attempt = {};
	struct packet packet = {};
	bool plain = read_packet(skb, &packet);
	int verdict;

	if (plain && is_bare_reset(&packet))
		return PASS;
	if (!sk || !begin(&attempt, sk))
		return DROP;

	if (!plain || packet.target.protocol != sk->protocol) {
		bool tcp = sk->protocol == IPPROTO_TCP;

		if (tcp && attempt.socket->doomed)
			return DROP;
		attempt.peer = packet.target;
		if (tcp) {
			socket_peer(sk, packet.ipv4, &attempt.peer);
			describe(skb, sk, &attempt);
			return refuse(&attempt, IP_OPTIONS, NULL);
		}
		attempt.peer.protocol = IPPROTO_UDP;
		report(&attempt, OP_SEND, IP_OPTIONS, false, NULL);
		return DROP;
	}

	if (sk->protocol == IPPROTO_TCP)
		verdict = send_segment(skb, sk, &attempt, &packet);
	else
		verdict = send_datagram(skb, sk, &attempt, &packet);
	return count(verdict, &attempt.task->sent, &attempt, &packet);
}

SEC("cgroup_skb/ingress")
int papd_ingress(struct __sk_buff *skb)
{
	struct bpf_sock *sk = socket_of(skb);
	struct attempt attempt = {};
	struct packet packet = {};
	int verdict;

	if (!read_packet(skb, &packet))
		return DROP;
	if (is_bare_reset(&packet))
		return PASS;
	if (!sk || !begin(&attempt, sk))
		return DROP;

	if (packet.source.protocol == IPPROTO_UDP || is_opening(&packet)) {
		verdict = receive_call(skb, &attempt, &packet);
	} else if (sk->state == BPF_TCP_LISTEN) {
		verdict = is_loopback(&packet.source);
	} else {
		socket_peer(sk, packet.ipv4, &attempt.peer);
		verdict = judge_connection(&attempt) && may_receive(&attempt, &packet);
	}
	return count(verdict, &attempt.task->received, &attempt, &packet);
}

// A TCP flow lasts until the kernel is done with it, which may be long after
// its descriptor was closed.
SEC("sockops")
int papd_tcp_state(struct bpf_sock_ops *ops)
{
	struct bpf_sock *sk;
	struct attempt attempt = {};

	if (ops->op == BPF_SOCK_OPS_TCP_CONNECT_CB)
		bpf_sock_ops_cb_flags_set(ops, ops->bpf_sock_ops_cb_flags | BPF_SOCK_OPS_STATE_CB_FLAG);
	sk = ops->sk;
	if (!sk)
		return PASS;
	if (ops->op == BPF_SOCK_OPS_TIMEOUT_INIT && begin(&attempt, sk) && unmet(attempt.task, attempt.socket->gates))
		ops->reply = HELD_SYN_TICKS;
	if (ops->op != BPF_SOCK_OPS_STATE_CB || ops->args[1] != BPF_TCP_CLOSE)
		return PASS;
	if (begin(&attempt, sk))
		report_unfinished_hello(sk, &attempt);
	if (attempt.socket && attempt.socket->phase > LOCAL)
		untrack(attempt.socket, bpf_get_socket_cookie(ops));
	return PASS;
}

SEC("cgroup/sock_release")
int papd_release(struct bpf_sock *sk)
{
	struct socket_state *socket = bpf_sk_storage_get(&sockets, sk, NULL, 0);

	if (socket && sk->protocol == IPPROTO_UDP && socket->flow.cookie)
		untrack(socket, socket->flow.cookie);
	return PASS;
}
