package verbs

import (
	"errors"
	"math"
	"time"
	"unsafe"
)

const (
	// MaxBatch is the most work requests that are posted at once.
	MaxBatch = 64
	// MaxParts is the most buffers that a message is gathered from or scattered into.
	MaxParts = 3
)

// Receives is a batch of buffers to post. The zero value is empty.
type Receives struct {
	count      int
	requests   [MaxBatch]cRecvWR
	buffers    [MaxBatch][MaxParts]Buffer
	badRequest uintptr
}

// Add appends the room for a message, which fills one part after the other. Its completion will have that id.
func (r *Receives) Add(id uint64, parts ...Buffer) {
	i := r.count
	r.requests[i] = cRecvWR{id: id, buffers: &r.buffers[i][0], count: int32(copy(r.buffers[i][:], parts))}
	r.count++
	if i > 0 {
		r.requests[i-1].next = &r.requests[i]
	}
}

// Full reports whether there is no room for another.
func (r *Receives) Full() bool { return r.count == MaxBatch }

func (r *Receives) post(f *function, queue uintptr) error {
	if r.count == 0 {
		return nil
	}
	r.count = 0
	return f.status(queue, uintptr(unsafe.Pointer(&r.requests)), uintptr(unsafe.Pointer(&r.badRequest)))
}

// Sends is a batch of messages. Only the last has a completion, unless one fails.
type Sends struct {
	count      int
	requests   [MaxBatch]cSendWR
	buffers    [MaxBatch][MaxParts]Buffer
	badRequest uintptr
}

// Add appends a message.
func (s *Sends) Add(id uint64, parts ...Buffer) {
	i := s.count
	s.requests[i] = cSendWR{id: id, buffers: &s.buffers[i][0], count: int32(copy(s.buffers[i][:], parts)), opcode: opSend}
	s.count++
	if i > 0 {
		s.requests[i-1].next = &s.requests[i]
	}
}

// SRQID tells a shared receive queue from the others.
type SRQID uintptr

// SRQ is a shared receive queue.
type SRQ struct {
	device *Device
	ID     SRQID
	attr   cSRQAttr
}

// NewSRQ makes a queue with room for so many messages, of so many parts each.
func (d *Device) NewSRQ(depth, parts int) (*SRQ, error) {
	attr := cSRQInitAttr{attr: cSRQAttr{maxWR: uint32(depth), maxSGE: uint32(parts)}}
	srq, err := createSRQ.object(d.pd, uintptr(unsafe.Pointer(&attr)))
	if err != nil {
		return nil, err
	}
	return &SRQ{device: d, ID: SRQID(srq)}, nil
}

// HasSRQ reports whether the device has shared receive queues. It makes one to find out, since
// a provider may lack them although the kernel's driver has them. Only the first call does so.
func (d *Device) HasSRQ() bool { return d.hasSRQ() }

func (d *Device) trySRQ() bool {
	var attr cDeviceAttr
	err := queryDevice.status(d.context, uintptr(unsafe.Pointer(&attr)))
	if err == nil && attr.maxSRQ == 0 {
		return false
	}
	srq, err := d.NewSRQ(1, 1)
	if err == nil {
		srq.Close()
	}
	return !errors.Is(err, errors.ErrUnsupported) // Any other failure may pass, and is reported when a queue is needed.
}

// Post posts and empties a batch.
func (q *SRQ) Post(batch *Receives) error { return batch.post(&q.device.postSRQRecv, uintptr(q.ID)) }

// Arm asks for one event when there is room for fewer than limit messages.
func (q *SRQ) Arm(limit int) error {
	q.attr.limit = uint32(limit)
	return modifySRQ.status(uintptr(q.ID), uintptr(unsafe.Pointer(&q.attr)), srqLimit)
}

// Close releases the queue, after its queue pairs.
func (q *SRQ) Close() { destroySRQ.release(uintptr(q.ID)) }

// Route leads from one of a device's ports to a peer's.
type Route struct {
	Port, GIDIndex int
	PeerGID        [16]byte
	PeerLID        uint16
	Priority
}

func (r Route) attr() cAHAttr {
	// RoCE always needs the global header, and InfiniBand takes it. Its hop limit is IP's.
	return cAHAttr{
		gid: r.PeerGID, gidIndex: uint8(r.GIDIndex), hopLimit: 64, lid: r.PeerLID, isGlobal: 1, port: uint8(r.Port),
		class: r.TrafficClass, level: r.ServiceLevel,
	}
}

// QP is a queue pair. Sending and receiving may run concurrently.
type QP struct {
	device *Device
	qp     uintptr
	Number uint32
	// A datagram queue pair sends to one peer.
	ah           uintptr
	peerQP, qkey uint32
}

func (d *Device) newQP(attr *cQPInitAttr) (*QP, error) {
	qp, err := createQP.object(d.pd, uintptr(unsafe.Pointer(attr)))
	if err != nil {
		return nil, err
	}
	return &QP{device: d, qp: qp, Number: view[cQP](qp).number}, nil
}

func (q *QP) modify(attr *cQPAttr, fields uintptr) error {
	return modifyQP.status(q.qp, uintptr(unsafe.Pointer(attr)), withState|fields)
}

// NewRC makes a reliable queue pair that grants its peer no access to memory.
// Without a shared receive queue it has its own, with room for so many receives of one part.
func (d *Device) NewRC(cq *CQ, srq *SRQ, sends, receives, parts int) (*QP, error) {
	attr := &cQPInitAttr{sendCQ: cq.cq, recvCQ: cq.cq, maxSendWR: uint32(sends), maxSendSGE: uint32(parts), maxRecvWR: uint32(receives), maxRecvSGE: 1, kind: typeRC}
	if srq != nil {
		attr.srq, attr.maxRecvWR, attr.maxRecvSGE = uintptr(srq.ID), 0, 0
	}
	return d.newQP(attr)
}

// Connection is what a reliable queue pair needs to know of its peer.
type Connection struct {
	Route
	MTU, PartitionIndex int
	PeerQP              uint32
	PSN, PeerPSN        uint32
	// Timeout is the least wait for an acknowledgement. Seven in a row break the connection.
	Timeout time.Duration
}

// Connect makes a reliable queue pair ready to receive and to send.
func (q *QP) Connect(c Connection) error {
	const retryForever, tenMilliseconds = 7, 20
	attr := &cQPAttr{
		state: stateInit, port: uint8(c.Port), pkeyIndex: uint16(c.PartitionIndex), route: c.attr(), pathMTU: mtuCode(c.MTU),
		destQP: c.PeerQP, rqPSN: c.PeerPSN, sqPSN: c.PSN,
		timeout: timeoutCode(c.Timeout), retryCount: 7,
		// Credits keep the receiver ready, so this is only a safety net.
		minRNRTimer: tenMilliseconds, rnrRetry: retryForever,
	}
	if err := q.modify(attr, withPKeyIndex|withPort|withAccessFlags); err != nil {
		return err
	}
	attr.state = stateRTR
	if err := q.modify(attr, withRoute|withPathMTU|withDestQP|withRQPSN|withMaxDestRdAtomic|withMinRNRTimer); err != nil {
		return err
	}
	attr.state = stateRTS
	return q.modify(attr, withSQPSN|withTimeout|withRetryCount|withRNRRetry|withMaxRdAtomic)
}

// timeoutCode is n in 4.096 µs × 2ⁿ, rounded up.
func timeoutCode(d time.Duration) uint8 {
	return uint8(min(max(math.Ceil(math.Log2(float64(d)/4096)), 1), 31))
}

// NewUD makes a datagram queue pair that is ready to receive from whoever knows its key.
func (d *Device) NewUD(port, partitionIndex int, qkey uint32, sendCQ, recvCQ *CQ, receives int) (*QP, error) {
	q, err := d.newQP(&cQPInitAttr{
		sendCQ: sendCQ.cq, recvCQ: recvCQ.cq, kind: typeUD,
		maxSendWR: MaxBatch, maxSendSGE: 2, maxRecvWR: uint32(receives), maxRecvSGE: 1,
	})
	if err != nil {
		return nil, err
	}
	q.qkey = qkey &^ (1 << 31) // keys with the top bit are privileged
	for _, step := range []struct {
		state  uint32
		fields uintptr
	}{{stateInit, withPKeyIndex | withPort | withQKey}, {stateRTR, 0}, {stateRTS, withSQPSN}} {
		if err := q.modify(&cQPAttr{state: step.state, port: uint8(port), pkeyIndex: uint16(partitionIndex), qkey: q.qkey}, step.fields); err != nil {
			q.Close()
			return nil, err
		}
	}
	return q, nil
}

// SetPeer sets, once, the peer of a datagram queue pair, which has the same key.
func (q *QP) SetPeer(route Route, peerQP uint32) (err error) {
	attr := route.attr()
	q.peerQP = peerQP
	q.ah, err = createAH.object(q.device.pd, uintptr(unsafe.Pointer(&attr)))
	return err
}

// Send posts and empties a batch that is not empty.
func (q *QP) Send(batch *Sends) error {
	requests := batch.requests[:batch.count]
	for i := range requests {
		requests[i].ah, requests[i].remoteQP, requests[i].remoteQKey = q.ah, q.peerQP, q.qkey
	}
	requests[len(requests)-1].flags, batch.count = sendSignaled, 0
	return q.device.postSend.status(q.qp, uintptr(unsafe.Pointer(&requests[0])), uintptr(unsafe.Pointer(&batch.badRequest)))
}

// Post posts and empties a batch on a queue pair that has its own receive queue.
func (q *QP) Post(batch *Receives) error { return batch.post(&q.device.postRecv, q.qp) }

// Close releases the queue pair. The device then touches none of its buffers.
func (q *QP) Close() {
	destroyQP.release(q.qp)
	if q.ah != 0 {
		destroyAH.release(q.ah)
	}
}
