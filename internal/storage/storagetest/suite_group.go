package storagetest

import (
	"errors"
	"slices"

	"haul/internal/lab/check"
	"haul/internal/ranges"
	"haul/internal/storage"
)

// groupCases are the rules of Grouper.
var groupCases = []testCase{
	{"Grouper shares records", hasGrouper, testRecords},
	{"Grouper tells who is a member", hasGrouper, testMembers},
	{"Grouper leaves a whole file to the finisher", hasGrouper, testHold},
	{"Grouper lets members write the parts of one file", hasGrouper, testParts},
	{"Grouper clears up after a group that has ended", hasGrouper, testDeadGroup},
}

func hasGrouper(o storage.Optional) bool { return o.Grouper != nil }

// groupName has the shape that shards give to theirs.
const groupName = "0123456789abcdef-0123456789abcdef"

// join begins a job that is a member of the group.
func (f *fixture) join(number int, role storage.Role) (*dest, storage.Group) {
	f.Helper()
	d := f.begin(nil)
	group, err := d.Optional().Grouper.Join(f.Context(), groupName, number, role)
	check.Must(f, err)
	d.group = group
	return d, group
}

func testRecords(f *fixture, _ *dest) {
	ctx := f.Context()
	_, mine := f.join(0, storage.Finisher)
	_, theirs := f.join(1, storage.Contributor)
	first, firstErr := mine.Create(ctx, "claim", []byte("mine"))
	second, secondErr := theirs.Create(ctx, "claim", []byte("theirs"))
	check.Must(f, errors.Join(firstErr, secondErr))
	if got := theirs.Read(ctx, "claim"); !first || second || string(got) != "mine" {
		f.Errorf("the record was made %v and %v, and holds %q", first, second, got)
	}
	check.Must(f, errors.Join(theirs.Replace(ctx, "claim", []byte("ended")), theirs.Overwrite(ctx, "beat", []byte("1")), theirs.Overwrite(ctx, "beat", []byte("2")), theirs.Sync(ctx)))
	names, err := mine.List(ctx)
	if got := string(mine.Read(ctx, "claim")) + string(mine.Read(ctx, "beat")); err != nil || got != "ended2" || !slices.Contains(names, "claim") || mine.Read(ctx, "missing") != nil {
		f.Errorf("the records are %q, and hold %q: %v", names, got, err)
	}
	if groups := mine.Groups(ctx); !slices.Equal(groups, []string{groupName}) {
		f.Errorf("the groups are %q", groups)
	}
	f.look().wantNames(".")

	check.Must(f, errors.Join(mine.Remove(ctx), theirs.Replace(ctx, "late", []byte("x")), theirs.Sync(ctx)))
	if names, err := theirs.List(ctx); len(names) > 0 || err != nil || theirs.Read(ctx, "claim") != nil {
		f.Errorf("a group that was removed has %q: %v", names, err)
	}
}

func testMembers(f *fixture, _ *dest) {
	ctx := f.Context()
	_, mine := f.join(0, storage.Finisher)
	_, theirs := f.join(7, storage.Contributor)
	name := theirs.Self()
	theirs.KeepAlive(ctx)
	names, err := mine.List(ctx)
	member, isMember := mine.Member(name)
	if err != nil || !slices.Contains(names, name) || !isMember || member != (storage.Member{Number: 7}) || mine.HasDied(ctx, name) {
		f.Errorf("%q is %+v, among %q: %v", name, member, names, err)
	}
	if _, isMember := mine.Member("claim"); isMember {
		f.Error("a record passes for a member")
	}
	theirs.Leave()
	if names, err := mine.List(ctx); slices.Contains(names, name) || err != nil {
		f.Errorf("%q has left, and the group has %q: %v", name, names, err)
	}
	check.Must(f, mine.Remove(ctx))
}

func testHold(f *fixture, _ *dest) {
	ctx := f.Context()
	e, changed := fileEntry("file", 4), fileEntry("file", 4)
	changed.ChangeStamp++
	contributor, theirs := f.join(1, storage.Contributor)
	check.Must(f, theirs.Hold(ctx, contributor.stage(contributor.sealed(e, []byte("text"))), e))

	outsider := f.begin(nil).Optional().Resumer
	outsider.FindLeftovers(ctx, ".")
	outsider.DropLeftovers(ctx, everywhere)
	contributor.end()

	finisher, mine := f.join(0, storage.Finisher)
	if !mine.Holds(ctx, e) || mine.Key(e) != theirs.Key(e) {
		f.Fatal("the finisher does not find the file")
	}
	if mine.Holds(ctx, changed) || mine.Take(ctx, changed, "") != nil || mine.Key(e) == mine.Key(changed) {
		f.Error("the file passes for another version")
	}
	finisher.publish(mine.Take(ctx, e, ""))
	f.wantFile("file", "text")
	check.Must(f, mine.Remove(ctx))
}

func testParts(f *fixture, _ *dest) {
	ctx := f.Context()
	var names []string
	for number, half := range slices.Collect(slices.Chunk(resumable, len(resumable)/2)) {
		contributor, group := f.join(number, storage.Contributor)
		e := fileEntry("file", len(resumable))
		e.Part = &ranges.Range{Start: int64(number * len(half)), End: int64((number + 1) * len(half))}
		part, err := group.OpenPart(ctx, e)
		check.Must(f, err)
		f.writeAt(part.Writer, half, number*len(half))
		check.Must(f, part.Writer.Seal())
		part.Writer.Discard()
		names = append(names, part.Name)
		contributor.end()
	}
	finisher, group := f.join(0, storage.Finisher)
	e := fileEntry("file", len(resumable))
	if names[0] != names[1] || group.Holds(ctx, e) || group.Take(ctx, e, "another") != nil {
		f.Fatalf("the parts have the names %q, and the file can be had without that", names)
	}
	finisher.publish(group.Take(ctx, e, names[0]))
	f.wantFile("file", string(resumable))
	check.Must(f, group.Remove(ctx))
}

func testDeadGroup(f *fixture, _ *dest) {
	e := fileEntry("file", 4)
	contributor, group := f.join(1, storage.Contributor)
	check.Must(f, group.Hold(f.Context(), contributor.stage(contributor.sealed(e, []byte("text"))), e))
	_, resumer := f.rerun()
	resumer.DropLeftovers(f.Context(), everywhere)
	f.closeAll()
	f.wantNothingHidden()
}
