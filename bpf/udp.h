// UDP: each datagram is judged afresh, because its socket can send to any peer,
// and from several threads at once.
#pragma once

#include "redirect.h"
#include "tcp.h"

static __always_inline int send_datagram(struct __sk_buff *skb, struct bpf_sock *sk, struct attempt *attempt,
					 struct packet *packet)
{
	struct socket_state *socket = attempt->socket;
	enum reason reason;

	attempt->peer = packet->target;
	reason = judge_sent(skb, attempt, &packet->source);
	if (reason == OWN_SOCKET)
		return PASS;
	// A dropped datagram would be an error to its sender, so only the answers are kept out.
	if (reason == GRANTED && unmet(attempt->task, attempt->grant.gates))
		hold(attempt, attempt->grant.gates);

	// The flow remembers the last peer only so as to report it once.
	if (reason == GRANTED) {
		if (socket->phase == OPEN && same_endpoint(&socket->flow.peer, &attempt->peer))
			return PASS;
		describe(skb, sk, attempt);
		if (sk->state == BPF_TCP_ESTABLISHED && sk->dst_port == attempt->peer.port && !track(attempt))
			reason = LIMIT;
		else
			socket->phase = OPEN;
	}
	report(attempt, OP_SEND, reason, false, NULL);
	return reason == GRANTED;
}
