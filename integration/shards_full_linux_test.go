package integration

import "testing"

func TestShardsOnAFullDiskMoveWhatFitsAndKeepTheRest(t *testing.T) {
	t.Parallel()
	for name, mount := range map[string]func(*storageRig, int) func(int){"disk": (*storageRig).mountSmallDisk, "quota": (*storageRig).mountQuota} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStorageRig(t, local)
			resize := mount(s, 11)
			s.put(s.source, "big", randomBytes(1, 15<<20))
			wantBefore, wantAfter := s.putSeveral("ahead", 10, 20<<10), s.putSeveral("later", 10, 100)
			s.connect(direct)
			for range 2 {
				together(3, func(index int) *process { return s.startShard(index, shardCount) })
				wantBefore()
				wantAfter()
			}
			resize(32)
			if sent := sumUp(s.allShards()).BytesSent; sent > 11<<20 {
				t.Errorf("the rerun sent %d bytes", sent)
			}
			wantMirror(t, s.source, s.dest)
		})
	}
}
