package run

import "testing"

func TestAPasswordReachesOnlyOneOfAnFTPServerAndAHaulServer(t *testing.T) {
	haul := Location{Host: "site:2811", User: "ann"}
	for _, ftp := range []Location{{Scheme: FTP, Host: "archive:21", User: "bob"}, {Scheme: FTP, Host: "archive:21"}} {
		for _, ends := range [][2]Location{{ftp, haul}, {haul, ftp}} {
			var job task
			job.Sources, job.Dest = ends[:1], ends[1]
			job.Password, job.PasswordFile, job.CertFile = "sesame", "password", "certificate"
			for i, end := range ends {
				c := job.credentials(i == 1)
				got := c.Password+c.PasswordFile+c.CertFile != ""
				if want := end.IsForeign() == (ftp.User != ""); got != want {
					t.Errorf("from %v to %v, %v gets a secret: %v", ends[0], ends[1], end, got)
				}
			}
		}
	}
}
