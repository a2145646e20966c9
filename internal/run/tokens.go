package run

import (
	"cmp"
	"context"

	"haul/internal/derived"
	"haul/internal/rpc"
)

// ManageTokens is Manage that also takes a local location: the path of a server's socket on this host, or an
// empty one for the usual socket. That server knows the caller by their account, and takes no credentials.
func (r *Runner) ManageTokens(ctx context.Context, j Job, at Location, c Caller) (*rpc.Conn, error) {
	if at.IsLocal() {
		return derived.Dial(ctx, cmp.Or(at.Path, derived.DefaultSocket()))
	}
	if at.Path != "" && at.Scheme != SSH {
		return nil, Usage("{0} has a path, which would not limit the token", "name only the server, and give the path as the token's own", at.String())
	}
	return r.ManageFor(ctx, j, at, c)
}
