// TCP: a connection is judged at its SYN and narrowed by its hello, and every
// later packet is checked against the task's live capabilities.
#pragma once

#include "hello.h"
#include "loopback.h"
#include "report.h"

// No window reaches this far back, so the hello can't be sent again; and
// further on, sequence numbers wrap.
#define SETTLED (1U << 30)

static __always_inline bool is_opening(const struct packet *packet)
{
	return (packet->flags & (TCP_FLAG_SYN | TCP_FLAG_ACK)) == TCP_FLAG_SYN;
}

// judge_relayed judges a connection to the daemon as the one that it stands for, which
// becomes the attempt's peer. The harness answers for all that follows on a mediated one.
static __always_inline enum reason judge_relayed(struct attempt *attempt, const struct endpoint *local)
{
	enum reason reason;

	attempt->peer = attempt->socket->believed;
	reason = judge_address(attempt);
	if (reason != GRANTED)
		return reason;
	if (!is_relayed(&attempt->grant) || is_loopback(&attempt->peer))
		return LOOPBACK;
	if (!unmet(attempt->task, attempt->grant.gates) && !note_caller(attempt, local))
		return LIMIT;
	return attempt->grant.marks & MEDIATED ? OWN_SOCKET : GRANTED;
}

// judge_sent judges a packet that has no grant to go by: a SYN, or a datagram.
static __always_inline enum reason judge_sent(struct __sk_buff *skb, struct attempt *attempt, struct endpoint *local)
{
	enum owner owner;

	if (!is_loopback(&attempt->peer)) {
		enum reason reason;

		attempt->at_home = skb->ifindex == LOOPBACK_DEVICE;
		reason = judge_address(attempt);
		// The connect hook would have redirected it, had the rule been there by then.
		return reason == GRANTED && local->protocol == IPPROTO_TCP && is_relayed(&attempt->grant) ? UNLISTED : reason;
	}

	owner = find_owner(skb, attempt, local);
	if (owner == NOBODY && local->protocol == IPPROTO_TCP) {
		// What is left of an earlier connection hides the listener.
		struct endpoint any_port = *local;

		any_port.port = 0;
		owner = find_owner(skb, attempt, &any_port);
	}
	// A socket bound to another device would put the packet on the wire.
	if (owner != HOST && skb->ifindex != LOOPBACK_DEVICE)
		owner = STRANGER;
	if (owner == DAEMON && local->protocol == IPPROTO_TCP &&
	    (bpf_ntohl(attempt->peer.address[3]) & SERVICE_BITS) == SERVICE_RELAY)
		return judge_relayed(attempt, local);
	if (owner == DAEMON)
		note_caller(attempt, local);
	return judge_owner(attempt, owner);
}

static __always_inline int refuse(struct attempt *attempt, enum reason reason, const __u8 *name)
{
	attempt->socket->phase = REFUSED;
	report(attempt, OP_CONNECT, reason == NO_SOCKET ? LOOPBACK : reason, true, name);
	return DROP;
}

static __noinline int open_connection(struct __sk_buff *skb, struct bpf_sock *sk, struct attempt *attempt,
				      struct packet *syn)
{
	struct socket_state *socket = attempt->socket;
	enum reason reason = judge_sent(skb, attempt, &syn->source);

	describe(skb, sk, attempt);
	socket_peer(sk, syn->ipv4, &socket->flow.peer);
	if ((reason == GRANTED || reason == OWN_SOCKET) && unmet(attempt->task, attempt->grant.gates))
		return hold(attempt, attempt->grant.gates);
	if (reason == OWN_SOCKET) {
		socket->phase = LOCAL;
		return PASS;
	}
	if (reason == GRANTED && !track(attempt))
		reason = LIMIT;
	if (reason != GRANTED)
		return refuse(attempt, reason, NULL);

	socket->phase = OPEN;
	socket->first_seq = syn->seq + 1;
	socket->gates = 0;
	socket->name_gates = attempt->grant.name_gates;
	socket->inspect = attempt->grant.name;
	if (socket->inspect)
		bpf_sk_storage_delete(&hellos, sk);
	else
		report(attempt, OP_CONNECT, GRANTED, false, NULL);
	return PASS;
}

// judge_name narrows the connection from every name at its address to the one
// that it asks for.
static __always_inline enum reason judge_name(struct attempt *attempt, struct hello *hello)
{
	struct flow *flow = &attempt->socket->flow;
	struct rule_key key = {
		.prefix_bits = KEY_BITS(struct rule_key),
		.owner = attempt->socket->slot,
		.address_bits = 128,
		.protocol = IPPROTO_TCP,
		.port = attempt->peer.port,
	};
	__u32 *id;

	hello->key.prefix_bits = KEY_BITS(struct name_key);
	hello->key.slot = attempt->socket->slot;
	id = bpf_map_lookup_elem(&names, &hello->key);
	if (!id)
		return SERVER_NAME;
	key.name = *id;
	__builtin_memcpy(key.address, attempt->peer.address, sizeof(key.address));
	if (!bpf_map_lookup_elem(&rules, &key))
		return SERVER_NAME;

	flow->name = key.name;
	find_grant(attempt, flow->name);
	flow->grant = granting(&attempt->grant);
	attempt->socket->gates = attempt->grant.name_gates;
	attempt->socket->name_gates = 0;
	return retrack(attempt) ? judge_bits(attempt->task, flow->grant) : LIMIT;
}

static __always_inline enum reason judge_ech(struct attempt *attempt)
{
	struct flow *flow = &attempt->socket->flow;

	if (!(flow->grant & attempt->task->ech & attempt->task->live))
		return ECH;
	flow->grant &= attempt->task->ech;
	attempt->grant = (struct grant){ .name = flow->grant };
	return retrack(attempt) ? GRANTED : LIMIT;
}

// overlook lets a faulty hello pass in observe mode, unless it could be for a labelled name.
static __always_inline bool overlook(struct attempt *attempt)
{
	struct socket_state *socket = attempt->socket;
	__u64 observed = socket->flow.grant & attempt->task->observed & attempt->task->live;

	if (!observed || unmet(attempt->task, socket->gates | socket->name_gates))
		return false;
	socket->flow.grant = observed;
	socket->inspect = false;
	attempt->grant = (struct grant){ .address = observed };
	return retrack(attempt);
}

static __noinline int inspect(struct __sk_buff *skb, struct bpf_sock *sk, struct attempt *attempt,
			      const struct packet *packet)
{
	struct socket_state *socket = attempt->socket;
	struct hello *hello = bpf_sk_storage_get(&hellos, sk, NULL, BPF_SK_STORAGE_GET_F_CREATE);
	// With Fast Open the data rides on the SYN, which takes a number itself.
	__u32 start = packet->seq + !!(packet->flags & TCP_FLAG_SYN) - socket->first_seq;
	struct segment segment = { skb, hello, packet->payload, start, start + packet->length };
	enum reason reason;

	if (!hello)
		return refuse(attempt, LIMIT, NULL);
	if (hello->done && start >= SETTLED) {
		socket->inspect = false;
		return PASS;
	}
	read_hello(&segment, packet->flags & TCP_FLAG_URG);
	attempt->peer = socket->flow.intended;

	reason = hello->fault ?: GRANTED;
	if (reason == GRANTED && hello->names && !socket->flow.name)
		reason = judge_name(attempt, hello);
	if (reason == GRANTED && unmet(attempt->task, socket->gates))
		return hold(attempt, socket->gates);
	if (reason == GRANTED && hello->hellos && hello->ech && socket->flow.grant & ~attempt->task->ech)
		reason = judge_ech(attempt);
	if (reason != GRANTED) {
		const __u8 *name = reason == SERVER_NAME && !socket->flow.name ? hello->key.name : NULL;

		if (!overlook(attempt))
			return refuse(attempt, reason, name);
		report(attempt, OP_CONNECT, GRANTED, false, name);
		return PASS;
	}

	if (hello->hellos && !hello->granted) {
		hello->granted = true;
		attempt->grant = (struct grant){ .name = socket->flow.grant };
		report(attempt, OP_CONNECT, GRANTED, false, NULL);
	}
	return PASS;
}

// The start of a hello is let out before it can be judged, so one that never
// ends must still leave a trace.
static __always_inline void report_unfinished_hello(struct bpf_sock *sk, struct attempt *attempt)
{
	const struct socket_state *socket = attempt->socket;
	const struct hello *hello;

	if (socket->phase != OPEN || !socket->inspect)
		return;
	hello = bpf_sk_storage_get(&hellos, sk, NULL, 0);
	attempt->peer = socket->flow.intended;
	if (hello && !hello->granted)
		report(attempt, OP_CONNECT, BAD_HELLO, false, NULL);
}

// judge_connection is the check on each packet of a connection, both ways.
static __always_inline int judge_connection(struct attempt *attempt)
{
	struct socket_state *socket = attempt->socket;
	enum reason reason = NO_VERDICT;

	// Without a grant for this very peer, the connection was accepted, and
	// its SYN judged on the way in; only loopback gets that far.
	if (socket->phase <= LOCAL || !same_endpoint(&socket->flow.peer, &attempt->peer))
		return is_loopback(&attempt->peer) && !expired(attempt->task);

	attempt->grant.address = socket->flow.grant;
	if (socket->phase == OPEN) {
		reason = judge_bits(attempt->task, socket->flow.grant);
		if (reason == GRANTED)
			return PASS;
	}
	attempt->peer = socket->flow.intended;
	if (!socket->doomed)
		report(attempt, OP_CLOSE, reason, true, NULL);
	return DROP;
}

// may_receive keeps out what a labelled server says before its hello has been let go.
static __always_inline bool may_receive(const struct attempt *attempt, const struct packet *packet)
{
	const struct socket_state *socket = attempt->socket;

	return !packet->length || socket->phase != OPEN || !unmet(attempt->task, socket->gates | socket->name_gates);
}

static __always_inline int send_segment(struct __sk_buff *skb, struct bpf_sock *sk, struct attempt *attempt,
					struct packet *packet)
{
	struct socket_state *socket = attempt->socket;

	if (sk->state == BPF_TCP_LISTEN) {
		attempt->peer = packet->target;
		return is_loopback(&attempt->peer);
	}
	socket_peer(sk, packet->ipv4, &attempt->peer);
	// A listener on loopback can change hands between two SYNs.
	if (is_opening(packet) && socket->phase <= LOCAL) {
		if (!open_connection(skb, sk, attempt, packet))
			return DROP;
		attempt->peer = socket->flow.peer;
	}
	// After track, so that a transition finds the flow or the flow finds it.
	if (!judge_connection(attempt))
		return DROP;
	if (socket->inspect && packet->length && socket->phase == OPEN)
		return inspect(skb, sk, attempt, packet);
	return PASS;
}
