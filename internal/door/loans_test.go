package door

import (
	"net"
	"testing"

	"haul/internal/config"
	"haul/internal/lab/check"
	"haul/internal/worker"
	"haul/prefork"
)

func TestAWorkerBorrowsMostOfADefaultBudgetAndItsEndGivesThatBack(t *testing.T) {
	p := newParent(t)
	p.settings.Memory = 1 << 30
	p.settings.Workers = config.DefaultWorkers(p.settings.Memory)
	p.settings.Workers.Warm = []string{"ann"}
	p.runWorker = func(*net.UnixConn) error { return nil } // The test plays the workers.
	p.start()
	for range 2 {
		w := prefork.NewConn[worker.Report, worker.Order](receive(t, p.started))
		first, _, err := w.Receive()
		check.Must(t, err)
		check.Must(t, w.Send(&worker.Report{Borrow: &worker.Loan{Shares: 100}}))
		answer, _, err := w.Receive()
		check.Must(t, err)
		w.Close()
		if lent := int64(answer.Lent.Shares) * first.Setup.Memory; lent != 768<<20 {
			t.Fatalf("%d MiB were lent", lent>>20)
		}
	}
}
