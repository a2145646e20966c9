package rdma

import (
	"haul/internal/wire"
	"haul/negotiate"
	"haul/pipeline"
)

// firstRelease has the limits that the first release plans for, whatever its device.
var firstRelease = negotiate.Limits{Window: negotiate.SoftWindow, Blocks: 1024}

func limitsOf(port *wire.RDMAPort) negotiate.Limits {
	limits := negotiate.Limits{BitsPerSecond: port.BitsPerSecond, Window: port.Window, Blocks: port.Blocks}
	if port.Blocks == 0 {
		return limits.With(firstRelease)
	}
	return limits
}

// fitToRing narrows a plan's messages to the memory that the ring can get. The width cannot change later,
// so the memory for wide messages is borrowed now. Any other is borrowed as the job comes up to speed.
func fitToRing(plan negotiate.Plan, ring *pipeline.Ring) negotiate.Plan {
	if plan.Width > 1 {
		ring.Need(pipeline.ShareFor(plan.Slots()))
		ring.AwaitLoan()
	}
	plan.Width = plan.WidthWithin(pipeline.Ahead(ring.Share()))
	return plan
}
