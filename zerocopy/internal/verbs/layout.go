package verbs

// These mirror <infiniband/verbs.h> on 64-bit Linux, as far as they are used.
// A field's tag is its name in C, by which a test checks its offset and size.
// Structs that the library allocates may end early.

type cContext struct {
	_           [96]byte
	pollCQ      uintptr `c:"ops.poll_cq"`
	reqNotifyCQ uintptr `c:"ops.req_notify_cq"`
	_           [56]byte
	postSRQRecv uintptr `c:"ops.post_srq_recv"`
	_           [32]byte
	postSend    uintptr `c:"ops.post_send"`
	postRecv    uintptr `c:"ops.post_recv"`
	_           [40]byte
	commandFD   int32 `c:"cmd_fd"`
	asyncFD     int32 `c:"async_fd"`
}

type cChannel struct {
	_  uintptr
	fd int32 `c:"fd"`
}

type cMR struct {
	_    [36]byte
	lkey uint32 `c:"lkey"`
}

type cQP struct {
	_      [52]byte
	number uint32 `c:"qp_num"`
}

type cDeviceAttr struct {
	_         [14]uint64
	maxQPWR   int32 `c:"max_qp_wr"`
	_         uint32
	maxSGE    int32 `c:"max_sge"`
	_         [8]byte
	maxCQE    int32 `c:"max_cqe"`
	_         [76]byte
	maxSRQ    int32 `c:"max_srq"`
	maxSRQWR  int32 `c:"max_srq_wr"`
	maxSRQSGE int32 `c:"max_srq_sge"`
	_         [8]byte
}

type cPortAttr struct {
	state      uint32 `c:"state"`
	_          uint32
	activeMTU  uint32 `c:"active_mtu"`
	_          [8]byte
	maxMessage uint32 `c:"max_msg_sz"`
	_          [10]byte
	lid        uint16 `c:"lid"`
	_          [16]byte
	_          [12]byte // newer versions have grown
}

type cAsyncEvent struct {
	element uintptr `c:"element"`
	kind    uint32  `c:"event_type"`
}

// Completion is a work request that has ended.
type Completion struct {
	ID     uint64 `c:"wr_id"`
	status uint32 `c:"status"`
	_      [8]byte
	// Length is that of a message that was received.
	Length uint32 `c:"byte_len"`
	_      uint32
	QP     uint32 `c:"qp_num"`
	_      [16]byte
}

type cAHAttr struct {
	gid      [16]byte `c:"grh.dgid"`
	_        uint32
	gidIndex uint8 `c:"grh.sgid_index"`
	hopLimit uint8 `c:"grh.hop_limit"`
	class    uint8 `c:"grh.traffic_class"`
	_        uint8
	lid      uint16 `c:"dlid"`
	level    uint8  `c:"sl"`
	_        [2]byte
	isGlobal uint8 `c:"is_global"`
	port     uint8 `c:"port_num"`
	_        uint8
}

type cSRQAttr struct {
	maxWR  uint32 `c:"max_wr"`
	maxSGE uint32 `c:"max_sge"`
	limit  uint32 `c:"srq_limit"`
}

type cSRQInitAttr struct {
	_    uintptr
	attr cSRQAttr `c:"attr"`
}

type cQPInitAttr struct {
	_          uintptr
	sendCQ     uintptr `c:"send_cq"`
	recvCQ     uintptr `c:"recv_cq"`
	srq        uintptr `c:"srq"`
	maxSendWR  uint32  `c:"cap.max_send_wr"`
	maxRecvWR  uint32  `c:"cap.max_recv_wr"`
	maxSendSGE uint32  `c:"cap.max_send_sge"`
	maxRecvSGE uint32  `c:"cap.max_recv_sge"`
	_          uint32
	kind       uint32 `c:"qp_type"`
	_          uint32
}

type cQPAttr struct {
	state       uint32 `c:"qp_state"`
	_           uint32
	pathMTU     uint32 `c:"path_mtu"`
	_           uint32
	qkey        uint32 `c:"qkey"`
	rqPSN       uint32 `c:"rq_psn"`
	sqPSN       uint32 `c:"sq_psn"`
	destQP      uint32 `c:"dest_qp_num"`
	_           [24]byte
	route       cAHAttr `c:"ah_attr"`
	_           [32]byte
	pkeyIndex   uint16 `c:"pkey_index"`
	_           [6]byte
	minRNRTimer uint8 `c:"min_rnr_timer"`
	port        uint8 `c:"port_num"`
	timeout     uint8 `c:"timeout"`
	retryCount  uint8 `c:"retry_cnt"`
	rnrRetry    uint8 `c:"rnr_retry"`
	_           [11]byte
}

// Buffer is a part of registered memory.
type Buffer struct {
	address uintptr `c:"addr"`
	length  uint32  `c:"length"`
	key     uint32  `c:"lkey"`
}

type cSendWR struct {
	id         uint64   `c:"wr_id"`
	next       *cSendWR `c:"next"`
	buffers    *Buffer  `c:"sg_list"`
	count      int32    `c:"num_sge"`
	opcode     uint32   `c:"opcode"`
	flags      uint32   `c:"send_flags"`
	_          uint32
	ah         uintptr `c:"wr.ud.ah"`
	remoteQP   uint32  `c:"wr.ud.remote_qpn"`
	remoteQKey uint32  `c:"wr.ud.remote_qkey"`
	_          [72]byte
}

type cRecvWR struct {
	id      uint64   `c:"wr_id"`
	next    *cRecvWR `c:"next"`
	buffers *Buffer  `c:"sg_list"`
	count   int32    `c:"num_sge"`
}

const (
	accessLocalWrite = 1
	accessRelaxed    = 1 << 20
	opSend           = 2
	sendSignaled     = 2
	portActive       = 4
	srqLimit         = 2

	typeRC = 2
	typeUD = 4

	stateInit = 1
	stateRTR  = 2
	stateRTS  = 3

	eventCQError     = 0
	eventDeviceFatal = 8
	eventSRQError    = 14
	eventSRQLimit    = 15

	withState           = 1 << 0
	withAccessFlags     = 1 << 3
	withPKeyIndex       = 1 << 4
	withPort            = 1 << 5
	withQKey            = 1 << 6
	withRoute           = 1 << 7
	withPathMTU         = 1 << 8
	withTimeout         = 1 << 9
	withRetryCount      = 1 << 10
	withRNRRetry        = 1 << 11
	withRQPSN           = 1 << 12
	withMaxRdAtomic     = 1 << 13
	withMinRNRTimer     = 1 << 15
	withSQPSN           = 1 << 16
	withMaxDestRdAtomic = 1 << 17
	withDestQP          = 1 << 20
)
