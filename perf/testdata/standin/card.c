// The card of the stand-in that fabric.h describes. It prints a line when it is ready, and runs until it is killed.
#include "fabric.h"

// route_header is the room that a card leaves ahead of each datagram.
enum { route_header = 40 };

static void raise_event(int pipe, void *object)
{
	static int files[max_pipes];
	if (files[pipe] == 0)
		files[pipe] = open_pipe(pipe);
	must(write(files[pipe], &object, sizeof object) == sizeof object, "raise an event");
}

static void complete(struct ibv_cq *queue, struct ibv_wc completion)
{
	struct cq *cq = (struct cq *)queue;
	must(queued(&cq->ring) < cq->ring.size, "find room for a completion");
	cq->completions[cq->ring.tail % cq->ring.size] = completion;
	cq->ring.tail++;
	if (atomic_exchange(&cq->armed, false))
		raise_event(((struct channel *)queue->channel)->pipe, cq);
}

static struct context *context_of(struct qp *qp) { return (struct context *)qp->verbs.context; }

static struct request oldest(struct queue *queue) { return queue->requests[queue->ring.head % queue->ring.size]; }

// deliver copies a message into the peer's next buffers. It returns false if the peer has posted none.
static bool deliver(struct qp *from, struct request *send, struct qp *to)
{
	static char message[1 << 20];
	struct srq *srq = (struct srq *)to->verbs.srq;
	struct queue *receives = srq ? &srq->receives : &to->receives;
	if (queued(&receives->ring) == 0)
		return false;
	struct request receive = oldest(receives);
	size_t header = to->verbs.qp_type == IBV_QPT_UD ? route_header : 0;
	ssize_t length = process_vm_readv(context_of(from)->process, &(struct iovec){message + header, sizeof message - header}, 1, send->parts, send->count, 0);
	must(length >= 0, "read a message");
	length += header;
	must(process_vm_writev(context_of(to)->process, &(struct iovec){message, length}, 1, receive.parts, receive.count, 0) == length, "write a message");
	receives->ring.head++;
	complete(to->verbs.recv_cq, (struct ibv_wc){.wr_id = receive.id, .opcode = IBV_WC_RECV, .byte_len = length, .qp_num = to->verbs.qp_num});
	if (srq && queued(&receives->ring) < srq->limit) {
		srq->limit = 0;
		raise_event(context_of(to)->pipe, srq);
	}
	return true;
}

// send_next reports whether it has finished a send. Without a buffer at the peer, a reliable one waits and a datagram is lost.
static bool send_next(struct qp *qp)
{
	if (!qp || queued(&qp->sends.ring) == 0)
		return false;
	struct request send = oldest(&qp->sends);
	struct qp *peer = fabric->pair[send.peer];
	bool delivered = peer && deliver(qp, &send, peer);
	if (!delivered && qp->verbs.qp_type == IBV_QPT_RC)
		return false;
	qp->sends.ring.head++;
	if (send.signaled)
		complete(qp->verbs.send_cq, (struct ibv_wc){.wr_id = send.id, .opcode = IBV_WC_SEND, .qp_num = qp->verbs.qp_num});
	return true;
}

int main(void)
{
	map_fabric();
	fabric->card = getpid();
	fabric->used = sizeof *fabric;
	prctl(PR_SET_TIMERSLACK, 1);
	puts("ready");
	fflush(stdout);
	// It polls, since a doorbell costs a real sender no system call either.
	for (int idle = 0;; fabric->rounds++) {
		bool busy = false;
		for (int number = 1; number <= fabric->pairs; number++)
			busy |= send_next(fabric->pair[number]);
		idle = busy ? 0 : idle + 1;
		if (idle > 0)
			usleep(idle < 1000 ? 20 : 10000); // When it has long been idle, it keeps out of TCP's way.
	}
}
