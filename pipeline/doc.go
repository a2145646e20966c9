// Package pipeline moves blocks from one disk to another. A block passes through four
// stages, which run at the same time and are joined by a ring of slots at each end:
//
//			disk → read → [ring] → send ═══ lanes ═══ receive → [ring] → write → disk
//			                        ↑                                      │
//			                        └──── credit and acknowledgements ─────┘
//
//		 1. read.go: several workers each take an empty slot, fill it from storage and queue it.
//		    compress.go may shrink the block first.
//		 2. send.go: one goroutine for each lane takes the oldest slot, waits for the bandwidth
//		    limit (throttle.go) and for credit, and sends it. flights.go remembers each block until
//		    it is acknowledged, and has it read again if it is lost or overdue.
//		 3. receive.go: one goroutine for each lane reads blocks into slots, and queues them.
//		 4. write.go: several workers each take the oldest slot, store it and release it.
//	    credit.go turns the rate at which they do into credit for the sender.
//
// ring.go is the queue between two stages, and pool.go the memory that all rings share.
//
// The package knows nothing of files, sockets or the format of a block. Its user supplies
// those, and picks the stages that it needs: a relay joins a receive stage to a send stage.
//
// A slot has one owner at a time: the producer that took it, the ring while it is
// queued, and then the consumer, which releases it. No stage allocates memory for a block.
package pipeline
