package rsync

import (
	"fmt"
	"strings"
	"time"

	"haul/internal/job"
)

// This file has the line of --progress, and the lines that end the output of -v and --stats.

const progressEvery = time.Second

func (p *printer) progressed(progress *job.Progress) {
	if progress == nil || p.levels[infoProgress] == 0 || p.command.Job.DryRun {
		return
	}
	p.progress = *progress
	if progress.FilesTotal > 0 && time.Since(p.progressShown) >= progressEvery {
		p.showProgress()
	}
}

// showProgress writes over the line of progress. Its time is what is left, and in the end what was taken.
func (p *printer) showProgress() {
	now, elapsed := p.progress, time.Since(p.started).Seconds()
	rate, percent, seconds := float64(now.Bytes)/elapsed, 100.0, elapsed
	if now.Bytes < now.BytesTotal {
		percent = 100 * float64(now.Bytes) / float64(now.BytesTotal)
		seconds = float64(now.BytesTotal-now.Bytes) / max(rate, 1)
	}
	clock := "  ??:??:??"
	if whole := int64(seconds); seconds < 10_000*3600 {
		clock = fmt.Sprintf("%4d:%02d:%02d", whole/3600, whole/60%60, whole%60)
	}
	units := "kMG"
	rate /= 1024
	for rate > 1024 && len(units) > 1 {
		rate, units = rate/1024, units[1:]
	}
	unchecked := "to-chk"
	if now.Scanning {
		unchecked = "ir-chk"
	}
	fmt.Fprintf(p.Stdout, "\r%15s %3d%% %7.2f%cB/s %s (xfr#%d, %s=%d/%d)  ",
		p.numbers.whole(now.Bytes), int(percent), rate, units[0], clock, now.Files, unchecked, now.FilesTotal-now.Files, now.FilesTotal)
	p.progressShown, p.progressOpen = time.Now(), true
}

func (p *printer) endProgress() {
	if p.progressOpen {
		p.progressOpen = false
		fmt.Fprintln(p.Stdout)
	}
}

// stats counts only file data as sent or received.
func (p *printer) stats(s job.Summary) {
	sent, received := s.BytesSent, int64(0)
	if p.command.pulls() {
		sent, received = received, sent
	}
	size, counts := p.numbers.whole, min(p.numbers, withCommas)
	if p.levels[infoStats] >= 2 {
		matched := max(s.Bytes-s.BytesSent, 0)
		if p.command.Job.DryRun {
			matched = 0
		}
		fmt.Fprintf(p.Stdout, `
Number of files: %s
Number of created files: %s
Number of deleted files: %s
Number of regular files transferred: %s
Total file size: %s bytes
Total transferred file size: %s bytes
Literal data: %s bytes
Matched data: %s bytes
Total bytes sent: %s
Total bytes received: %s
`, byKind(s.Listed, counts), byKind(s.Created, counts), byKind(s.DeletedKinds, counts), counts.whole(s.Moved.Regular),
			size(s.ListedBytes), size(s.Bytes), size(s.BytesSent), size(matched), size(sent), size(received))
	}
	if p.levels[infoStats] >= 1 {
		remark := ""
		if p.command.Job.DryRun {
			remark = " (DRY RUN)"
		}
		fmt.Fprintf(p.Stdout, "\nsent %s bytes  received %s bytes  %s bytes/sec\ntotal size is %s  speedup is %s%s\n",
			size(sent), size(received), p.numbers.fraction(float64(s.BytesSent)/time.Since(p.started).Seconds()),
			size(s.ListedBytes), counts.fraction(float64(s.ListedBytes)/float64(max(s.BytesSent, 1))), remark)
	}
}

// byKind writes a count as in "7 (reg: 5, dir: 2)".
func byKind(k job.Kinds, numbers numberStyle) string {
	var total int64
	var parts []string
	add := func(label string, count int64) {
		if count > 0 {
			total += count
			parts = append(parts, label+": "+numbers.whole(count))
		}
	}
	add("reg", k.Regular)
	add("dir", k.Dirs)
	add("link", k.Symlinks)
	add("dev", k.Devices)
	add("special", k.Specials)
	if total == 0 {
		return "0"
	}
	return numbers.whole(total) + " (" + strings.Join(parts, ", ") + ")"
}
