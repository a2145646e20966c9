// Package swap is the engine.Publisher that never lets the root of a set appear without its members.
//
// A set is a root, such as a .pvd file, and the members that the root names. A member may be a root itself,
// and a root's height is how many levels of members lie below it. The package reads roots at the
// destination, so it trusts no sender, and it does no work until a file is written.
//
// A set passes through these steps:
//
//  1. Before a file is replaced or deleted, the existing roots that may name it are read (find.go).
//  2. A new root is held: staged durably under a hidden name. So is the new version of a file that an existing
//     root names. All other files are committed at once (publish.go, held.go). Roots that share a held file
//     form a group, which is swapped as one (roots.go).
//  3. About once a second, and at the end of the job, each root is walked through the destination as it
//     will be (pending.go). That shows whether it is ready, waits for a member, or has failed (evaluate.go).
//  4. For the groups that are ready, the job locks the directories against other jobs (lock.go). It checks that
//     each file is still the version that it saw, at the source and at the destination (check_*.go).
//  5. The groups are swapped (swap.go): the old roots are withdrawn, so that no reader finds the sets, then the members
//     are committed, and then the new roots are. Each of these steps is durable before the next.
//
// Deletions and hard links are made inside the last swap, while the roots are withdrawn.
// A group that has failed is left as it was, and its held files fail (finish.go). On a full disk they make room for others (room.go).
package swap
