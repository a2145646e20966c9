// Preloaded, this makes Soft-RoCE look like a card or a library that lacks what $LACKS names:
//
//   srq        shared receive queues, which the device says
//   srq-verb   the same, but only the provider's call says so
//   rc         reliable queue pairs
//   iova2      ibv_reg_mr_iova2, as before rdma-core 28
//   relaxed    relaxed ordering, which the provider refuses
//
// haul looks its functions up with dlsym, so that is where they are replaced.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <string.h>

static int (*real_query_device)(struct ibv_context *, struct ibv_device_attr *);
static struct ibv_qp *(*real_create_qp)(struct ibv_pd *, struct ibv_qp_init_attr *);

static int lacks(const char *ability)
{
	const char *named = getenv("LACKS");
	return named && strcmp(named, ability) == 0;
}

static void *unsupported(void)
{
	errno = EOPNOTSUPP;
	return NULL;
}

static void *invalid(void)
{
	errno = EINVAL;
	return NULL;
}

static int query_without_srq(struct ibv_context *context, struct ibv_device_attr *attr)
{
	int status = real_query_device(context, attr);
	attr->max_srq = attr->max_srq_wr = attr->max_srq_sge = 0;
	return status;
}

static struct ibv_qp *create_without_rc(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	return attr->qp_type == IBV_QPT_RC ? unsupported() : real_create_qp(pd, attr);
}

void *dlsym(void *library, const char *name)
{
	void *(*real_dlsym)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
	if (strcmp(name, "ibv_query_device") == 0 && lacks("srq")) {
		real_query_device = real_dlsym(library, name);
		return query_without_srq;
	}
	if (strcmp(name, "ibv_create_srq") == 0 && lacks("srq"))
		return invalid;
	if (strcmp(name, "ibv_create_srq") == 0 && lacks("srq-verb"))
		return unsupported;
	if (strcmp(name, "ibv_create_qp") == 0 && lacks("rc")) {
		real_create_qp = real_dlsym(library, name);
		return create_without_rc;
	}
	if (strcmp(name, "ibv_reg_mr_iova2") == 0 && lacks("iova2"))
		return real_dlsym(library, "no such function");
	if (strcmp(name, "ibv_reg_mr_iova2") == 0 && lacks("relaxed"))
		return invalid;
	return real_dlsym(library, name);
}
