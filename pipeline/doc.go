// Package pipeline moves blocks from one disk to another. A block passes through four
// stages, which run at the same time and are joined by a ring of slots at each end:
//
//	disk → read → [ring] → send ═══ lanes ═══ receive → [ring] → write → disk
//	                        ↑                                      │
//	                        └──── credit and acknowledgements ─────┘
//
// The stages are:
//
//  1. read.go: several workers each take empty slots, fill them from storage and queue them.
//     compress.go may shrink the blocks first.
//  2. send.go: one goroutine for each lane takes the oldest slot, waits for the bandwidth
//     limit (throttle.go) and for credit, and sends it. flights.go remembers each block until
//     it is acknowledged, and has it read again if it is lost or overdue.
//  3. receive.go: one goroutine for each lane reads blocks into slots, and queues them.
//  4. write.go: several workers each take the oldest slots, store them and release them.
//     credit.go turns the rate at which they do into credit for the sender.
//
// ring.go is the queue between two stages, and pool.go the memory that all rings share.
//
// A block is small, so that it stays in the processor's cache, but storage wants larger requests. So neighbouring
// blocks of a file are read and written as a batch. The send stage keeps a batch on one lane where it can,
// gather.go puts it together again at the receiver, and batch_budget.go bounds the memory that batches take.
//
// The package knows nothing of files, sockets or the format of a block. Its user supplies
// those, and picks the stages that it needs: a relay joins a receive stage to a send stage.
//
// A slot has one owner at a time: the producer that took it, the ring while it is
// queued, and then the consumer, which releases it. No stage allocates memory for a block.
package pipeline
