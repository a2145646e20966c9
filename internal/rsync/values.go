package rsync

import (
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"haul/internal/job"
)

// This file reads the options' values. They have rsync's units, which differ from those of haul's other commands.

var sizePattern = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)(?:([BKMGTPbkmgtp])([Bb]|[Ii][Bb])?)?([+-]1)?$`)

// parseSize reads a size such as 1.5m. K and KiB are 1024, and KB is 1000. A final +1 or -1 changes it by a byte.
// A number without a unit counts in units of bareUnit bytes.
func parseSize(flag, text string, bareUnit float64) (int64, error) {
	parts := sizePattern.FindStringSubmatch(text)
	if parts == nil {
		return 0, job.Usage(flag+"="+text+" is no size", "write one such as 500k, 1.5m or 2g")
	}
	number, letter, suffix, offset := parts[1], strings.ToLower(parts[2]), parts[3], parts[4]
	unit := bareUnit
	if letter != "" {
		base := 1024.0
		if strings.EqualFold(suffix, "b") {
			base = 1000
		}
		unit = math.Pow(base, float64(strings.Index("bkmgtp", letter)))
	}
	count, _ := strconv.ParseFloat(number, 64) // A number that is too long gives infinity.
	change, _ := strconv.ParseInt(offset, 10, 64)
	size := math.Floor(count * unit)
	if size >= 1<<62 || int64(size)+change < 0 {
		return 0, job.Usage(flag+"="+text+" is out of range", "write a size such as 500k, 1.5m or 2g")
	}
	return int64(size) + change, nil
}

func (s *settings) setMinSize(text string) (err error) {
	s.job.Skip.SmallerThan, err = parseSize("--min-size", text, 1)
	return err
}

func (s *settings) setMaxSize(text string) error {
	size, err := parseSize("--max-size", text, 1)
	s.job.Skip.LargerThan = &size
	return err
}

// setRate rounds the rate to whole KiB, as rsync does.
func (s *settings) setRate(text string) error {
	const kib = 1024
	rate, err := parseSize("--bwlimit", text, kib)
	if rate > 0 && rate < kib/2 {
		return job.Usage("--bwlimit="+text+" is too small", "give at least 512 bytes a second, or 0 for no limit")
	}
	s.job.BytesPerSecond = (rate + kib/2) / kib * kib
	return err
}

func parseNumber(flag, text string) (int64, error) {
	number, err := strconv.ParseInt(text, 10, 32)
	if err != nil {
		return 0, job.Usage(flag+"="+text+" is no whole number, or is too large", "write one such as 60")
	}
	return number, nil
}

// setMaxDelete takes a negative limit for 0, as rsync does.
func (s *settings) setMaxDelete(text string) error {
	limit, err := parseNumber("--max-delete", text)
	s.job.MaxDelete = new(max(limit, 0))
	return err
}

func (s *settings) setTimeout(text string) error {
	seconds, err := parseNumber("--timeout", text)
	s.timeout = time.Duration(max(seconds, 0)) * time.Second
	return err
}

func (s *settings) setStopAfter(text string) error {
	const most = math.MaxInt64 / int64(time.Minute)
	minutes, err := parseNumber("--stop-after", text)
	if err == nil && minutes <= 0 {
		return job.Usage("--stop-after="+text+" leaves no time", "give at least one minute")
	}
	s.stopAfter = time.Duration(min(minutes, most)) * time.Minute
	return err
}

func (s *settings) setCompression(name string) error {
	switch strings.ToLower(name) {
	case "zstd":
		s.job.Compress = true
	case "none":
		s.job.Compress = false
	case "auto":
	default:
		return cannotHonour("--compress-choice="+name, "use -z alone, which compresses with zstd")
	}
	return nil
}

// setChown also turns on -o or -g, as rsync does. A later --no-o or --no-g takes that part back.
func (s *settings) setChown(text string) error {
	user, group, _ := strings.Cut(text, ":")
	if user != "" && s.chownUser != "" || group != "" && s.chownGroup != "" {
		return job.Usage("--chown names two owners or two groups", "give it once")
	}
	if user != "" {
		s.chownUser, s.job.Preserve.Owner = user, true
	}
	if group != "" {
		s.chownGroup, s.job.Preserve.Group = group, true
	}
	return nil
}

// infoItem is one kind of output that --info can turn on or off.
type infoItem string

const (
	infoDeleted  infoItem = "del"
	infoFileList infoItem = "flist"
	infoName     infoItem = "name"
	infoSkipped  infoItem = "nonreg"
	infoProgress infoItem = "progress"
	infoRemoved  infoItem = "remove"
	infoStats    infoItem = "stats"
)

// highestLevels has all of rsync's items, each with the highest level that haul can print.
var highestLevels = map[infoItem]int{
	infoDeleted: 4, infoFileList: 4, infoName: 1, infoSkipped: 4, infoProgress: 4, infoRemoved: 4, infoStats: 4,
	"backup": 0, "copy": 0, "misc": 0, "mount": 0, "skip": 0, "symsafe": 0,
}

var infoPattern = regexp.MustCompile(`^([a-z]+)([0-4]?)$`)

func (s *settings) setInfo(text string) error {
	if s.info == nil {
		s.info = make(map[infoItem]int)
	}
	for word := range strings.FieldsFuncSeq(strings.ToLower(text), func(r rune) bool { return r == ',' }) {
		if word == "none" || word == "all0" {
			for item := range highestLevels {
				s.info[item] = 0
			}
			continue
		}
		item, level := infoItem(word), 1
		if parts := infoPattern.FindStringSubmatch(word); parts != nil && parts[2] != "" {
			item, level = infoItem(parts[1]), int(parts[2][0]-'0')
		}
		if highest, known := highestLevels[item]; !known || level > highest {
			return cannotHonour("--info="+word, "choose among del, flist, name, nonreg, progress, remove and stats")
		}
		s.info[item] = level
	}
	return nil
}
