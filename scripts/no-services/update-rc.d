#!/bin/sh
# Registers a new SysV service as disabled. One that is registered already keeps its state.
if [ "${2-}" = defaults ]; then
	set -- "$1" defaults-disabled
fi
exec /usr/sbin/update-rc.d "$@"
