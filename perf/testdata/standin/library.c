// The library of the stand-in that fabric.h describes. It has only the calls that haul makes.
#include "fabric.h"

#undef ibv_query_port
#undef ibv_reg_mr

static void *allocate(size_t bytes)
{
	bytes = (bytes + 63) / 64 * 64;
	unsigned long offset = atomic_fetch_add(&fabric->used, bytes);
	must(offset + bytes <= fabric_size, "find memory");
	return (char *)fabric + offset;
}

static void make_queue(struct queue *queue, unsigned size)
{
	queue->ring.size = size;
	queue->requests = allocate(size * sizeof(struct request));
}

static int post(struct queue *queue, struct request request, struct ibv_sge *parts)
{
	if (queued(&queue->ring) == queue->ring.size || request.count > max_parts)
		return ENOMEM;
	for (int i = 0; i < request.count; i++)
		request.parts[i] = (struct iovec){(void *)parts[i].addr, parts[i].length};
	queue->requests[queue->ring.tail % queue->ring.size] = request;
	queue->ring.tail++;
	return 0;
}

static int post_send(struct ibv_qp *pair, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	struct qp *qp = (struct qp *)pair;
	int error = 0;
	for (; wr && !error; wr = wr->next) {
		uint32_t peer = pair->qp_type == IBV_QPT_UD ? wr->wr.ud.remote_qpn : qp->peer;
		error = post(&qp->sends, (struct request){wr->wr_id, wr->send_flags & IBV_SEND_SIGNALED, peer, wr->num_sge}, wr->sg_list);
	}
	return error;
}

static int post_receives(struct queue *queue, struct ibv_recv_wr *wr)
{
	int error = 0;
	for (; wr && !error; wr = wr->next)
		error = post(queue, (struct request){.id = wr->wr_id, .count = wr->num_sge}, wr->sg_list);
	return error;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	return post_receives(&((struct qp *)qp)->receives, wr);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	return post_receives(&((struct srq *)srq)->receives, wr);
}

static int poll_cq(struct ibv_cq *queue, int most, struct ibv_wc *completions)
{
	struct cq *cq = (struct cq *)queue;
	int count = 0;
	for (; count < most && queued(&cq->ring) > 0; cq->ring.head++)
		completions[count++] = cq->completions[cq->ring.head % cq->ring.size];
	return count;
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	((struct cq *)cq)->armed = true;
	return 0;
}

__attribute__((constructor)) static void load(void)
{
	map_fabric();
	// The card reads and writes this process's buffers, which Yama allows only with the process's consent.
	prctl(PR_SET_PTRACER, fabric->card);
}

struct ibv_device **ibv_get_device_list(int *count)
{
	static struct ibv_device device, *list[] = {&device, NULL};
	return list;
}

const char *ibv_get_device_name(struct ibv_device *device) { return DEVICE; }

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct context *context = allocate(sizeof *context);
	context->process = getpid();
	context->pipe = fabric->pipes++;
	context->verbs.cmd_fd = -1;
	context->verbs.async_fd = open_pipe(context->pipe);
	context->verbs.ops = (struct ibv_context_ops){
		.post_send = post_send, .post_recv = post_recv, .post_srq_recv = post_srq_recv,
		.poll_cq = poll_cq, .req_notify_cq = req_notify_cq,
	};
	return &context->verbs;
}

int ibv_close_device(struct ibv_context *context) { return close(context->async_fd); }

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	*attr = (struct ibv_device_attr){
		.max_qp = max_pairs, .max_qp_wr = 1 << 15, .max_sge = max_parts, .max_cqe = 1 << 22, .max_mr = 1 << 24,
		.max_srq = max_pairs, .max_srq_wr = 1 << 15, .max_srq_sge = max_parts,
	};
	return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *compatible)
{
	struct ibv_port_attr *attr = (struct ibv_port_attr *)compatible;
	attr->state = IBV_PORT_ACTIVE;
	attr->active_mtu = IBV_MTU_4096;
	attr->max_msg_sz = 1 << 30;
	return 0;
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	event->event_type = IBV_EVENT_SRQ_LIMIT_REACHED;
	return read(context->async_fd, &event->element, sizeof(void *)) < 0 ? -1 : 0;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct ibv_pd *pd = allocate(sizeof *pd);
	pd->context = context;
	return pd;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access) { return allocate(sizeof(struct ibv_mr)); }

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned access)
{
	return allocate(sizeof(struct ibv_mr));
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr) { return allocate(sizeof(struct ibv_ah)); }

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct channel *channel = allocate(sizeof *channel);
	channel->pipe = fabric->pipes++;
	channel->verbs.fd = open_pipe(channel->pipe);
	return &channel->verbs;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel) { return close(channel->fd); }

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *own, struct ibv_comp_channel *channel, int vector)
{
	struct cq *cq = allocate(sizeof *cq);
	cq->verbs.channel = channel;
	cq->ring.size = size;
	cq->completions = allocate(size * sizeof(struct ibv_wc));
	return &cq->verbs;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **own)
{
	return read(channel->fd, cq, sizeof *cq) < 0 ? -1 : 0;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
	struct srq *srq = allocate(sizeof *srq);
	make_queue(&srq->receives, init->attr.max_wr);
	return &srq->verbs;
}

int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int fields)
{
	((struct srq *)srq)->limit = attr->srq_limit;
	return 0;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	struct qp *qp = allocate(sizeof *qp);
	qp->verbs = (struct ibv_qp){
		.context = pd->context, .send_cq = init->send_cq, .recv_cq = init->recv_cq, .srq = init->srq,
		.qp_type = init->qp_type, .qp_num = ++fabric->pairs,
	};
	must(qp->verbs.qp_num < max_pairs, "number a queue pair");
	make_queue(&qp->sends, init->cap.max_send_wr);
	make_queue(&qp->receives, init->cap.max_recv_wr);
	fabric->pair[qp->verbs.qp_num] = qp;
	return &qp->verbs;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int fields)
{
	if (fields & IBV_QP_DEST_QPN)
		((struct qp *)qp)->peer = attr->dest_qp_num;
	return 0;
}

// It returns once the card has left the queue pair's buffers, or has gone.
int ibv_destroy_qp(struct ibv_qp *qp)
{
	fabric->pair[qp->qp_num] = NULL;
	unsigned long round = fabric->rounds;
	for (int waited = 0; fabric->rounds == round && waited < 1000; waited++)
		usleep(1000);
	return 0;
}

const char *ibv_wc_status_str(enum ibv_wc_status status) { return "the stand-in has no errors"; }

void ibv_free_device_list(struct ibv_device **list) {}
void ibv_ack_async_event(struct ibv_async_event *event) {}
void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count) {}
int ibv_dealloc_pd(struct ibv_pd *pd) { return 0; }
int ibv_dereg_mr(struct ibv_mr *mr) { return 0; }
int ibv_destroy_ah(struct ibv_ah *ah) { return 0; }
int ibv_destroy_cq(struct ibv_cq *cq) { return 0; }
int ibv_destroy_srq(struct ibv_srq *srq) { return 0; }
