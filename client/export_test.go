package client

// KeepLogins gives two jobs one login, as a plan's have.
func (o *Options) KeepLogins() (release func()) { return o.keepLogins() }
