// A stand-in for an RDMA card and its library, for BenchmarkHaulsShare.
//
// library.c takes the place of libibverbs in each end's process. As a provider does, it only writes work requests
// into memory and reads completions from there. card.c is a process of its own, so its time counts for neither end.
// It copies the messages, and raises events through pipes.
//
// All three map one file at one address, so pointers into it hold everywhere. Nothing in it is ever freed.
// FABRIC, which the compiler is given, is the directory of that file and of the pipes.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

enum { fabric_size = 1 << 28, max_parts = 3, max_pairs = 1024, max_pipes = 256 };

// A ring has one producer, which moves its tail, and one consumer, which moves its head.
struct ring {
	_Alignas(64) _Atomic unsigned long head;
	_Alignas(64) _Atomic unsigned long tail;
	unsigned long size;
};

struct request {
	uint64_t id;
	bool signaled;
	// peer is the number of the queue pair that a send goes to.
	uint32_t peer;
	int count;
	struct iovec parts[max_parts];
};

struct queue {
	struct ring ring;
	struct request *requests;
};

struct context {
	struct ibv_context verbs;
	int pipe;
	pid_t process;
};

struct channel {
	struct ibv_comp_channel verbs;
	int pipe;
};

struct cq {
	struct ibv_cq verbs;
	struct ring ring;
	struct ibv_wc *completions;
	_Atomic bool armed;
};

struct srq {
	struct ibv_srq verbs;
	struct queue receives;
	_Atomic unsigned limit;
};

struct qp {
	struct ibv_qp verbs;
	struct queue sends, receives;
	uint32_t peer;
};

struct fabric {
	pid_t card;
	_Atomic unsigned long used;
	_Atomic int pipes, pairs;
	// pair is indexed by a queue pair's number. It is null for one that was destroyed.
	struct qp *_Atomic pair[max_pairs];
	// rounds counts the card's passes over all queue pairs.
	_Alignas(64) _Atomic unsigned long rounds;
};

static struct fabric *const fabric = (struct fabric *)(1UL << 37);

static inline void must(bool holds, const char *what)
{
	if (!holds) {
		fprintf(stderr, "the stand-in for the verbs failed to %s: %m\n", what);
		exit(1);
	}
}

static inline void map_fabric(void)
{
	int file = open(FABRIC "/memory", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	must(file >= 0 && ftruncate(file, fabric_size) == 0, "open its memory");
	must(mmap(fabric, fabric_size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED_NOREPLACE, file, 0) == fabric, "map its memory");
	close(file);
}

// open_pipe makes the pipe of that number if it is missing.
static inline int open_pipe(int number)
{
	char path[sizeof FABRIC + 32];
	snprintf(path, sizeof path, "%s/pipe%d", FABRIC, number);
	must(number < max_pipes && (mkfifo(path, 0600) == 0 || errno == EEXIST), "make a pipe");
	int file = open(path, O_RDWR | O_CLOEXEC);
	must(file >= 0, "open a pipe");
	return file;
}

static inline unsigned long queued(struct ring *ring) { return ring->tail - ring->head; }
