version: "2"

linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
    - errorlint
    - misspell
    - nolintlint
    - revive
    - unconvert
  settings:
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: blank-imports
        - name: context-as-argument
          arguments:
            - allowTypesBefore: "*testing.T,testing.TB"
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: error-strings
        - name: errorf
        - name: increment-decrement
        - name: indent-error-flow
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
        - name: var-naming
    depguard:
      # Imports run one way. A package may import its own layer and those below:
      #
      #   cmd, internal/ui
      #   client, server, perf
      #   internal/run, internal/replicate, internal/backends
      #   internal/remote, internal/sshlaunch, internal/ftp, internal/door, internal/worker, internal/config
      #   internal/sets, internal/shard, internal/settle, internal/sums, internal/access
      #   internal/engine, internal/overlap, internal/recheck, internal/listing, internal/extras, internal/reorder,
      #     internal/compare, internal/hardlink, internal/reuse, internal/report, internal/room
      #   internal/session, internal/storage, internal/host
      #   internal/transport, internal/wire
      #   pipeline, zerocopy, negotiate, fileset, prefork
      #   internal/job, internal/ranges, internal/spill, internal/filter, internal/auth, internal/async, internal/retry, internal/takeover
      #
      # Each rule lists what its layer may import, so a new package has to be
      # given a place here before it can be used. Tests may import anything.
      rules:
        commands:
          list-mode: lax
          files:
            - "${config-path}/cmd/**"
            - "${config-path}/internal/ui/**"
            - "!$test"
          allow:
            [haul/internal/ui, haul/client, haul/server, haul/perf, haul/internal/run, haul/internal/replicate,
             haul/internal/backends, haul/internal/remote, haul/internal/sshlaunch, haul/internal/ftp, haul/internal/door,
             haul/internal/worker, haul/internal/config, haul/internal/sets, haul/internal/shard, haul/internal/settle,
             haul/internal/sums, haul/internal/access, haul/internal/engine, haul/internal/overlap, haul/internal/recheck,
             haul/internal/listing, haul/internal/extras, haul/internal/reorder, haul/internal/session, haul/internal/storage,
             haul/internal/compare, haul/internal/hardlink, haul/internal/reuse, haul/internal/report, haul/internal/room,
             haul/internal/host, haul/internal/transport, haul/internal/wire, haul/pipeline, haul/zerocopy, haul/negotiate,
             haul/fileset, haul/prefork, haul/internal/job, haul/internal/ranges, haul/internal/spill, haul/internal/filter,
             haul/internal/auth, haul/internal/async, haul/internal/retry, haul/internal/takeover]
          deny:
            - pkg: haul/
              desc: imports run one way; see the layers in .golangci.yml
        api:
          list-mode: lax
          files:
            - "${config-path}/client/**"
            - "${config-path}/server/**"
            - "${config-path}/perf/**"
            - "!$test"
          allow:
            [haul/client, haul/server, haul/perf, haul/internal/run, haul/internal/replicate, haul/internal/backends,
             haul/internal/remote, haul/internal/sshlaunch, haul/internal/ftp, haul/internal/door, haul/internal/worker,
             haul/internal/config, haul/internal/sets, haul/internal/shard, haul/internal/settle, haul/internal/sums,
             haul/internal/access, haul/internal/engine, haul/internal/overlap, haul/internal/recheck, haul/internal/listing,
             haul/internal/extras, haul/internal/reorder, haul/internal/session, haul/internal/storage, haul/internal/host,
             haul/internal/compare, haul/internal/hardlink, haul/internal/reuse, haul/internal/report, haul/internal/room,
             haul/internal/transport, haul/internal/wire, haul/pipeline, haul/zerocopy, haul/negotiate, haul/fileset,
             haul/prefork, haul/internal/job, haul/internal/ranges, haul/internal/spill, haul/internal/filter, haul/internal/auth,
             haul/internal/async, haul/internal/retry, haul/internal/takeover, haul/internal/lab]
          deny:
            - pkg: haul/
              desc: imports run one way; see the layers in .golangci.yml
        jobs:
          list-mode: lax
          files:
            - "${config-path}/internal/run/**"
            - "${config-path}/internal/replicate/**"
            - "${config-path}/internal/backends/**"
            - "!$test"
          allow:
            [haul/internal/run, haul/internal/replicate, haul/internal/backends, haul/internal/remote, haul/internal/sshlaunch,
             haul/internal/ftp, haul/internal/door, haul/internal/worker, haul/internal/config, haul/internal/sets,
             haul/internal/shard, haul/internal/settle, haul/internal/sums, haul/internal/access, haul/internal/engine,
             haul/internal/overlap, haul/internal/recheck, haul/internal/listing, haul/internal/extras, haul/internal/reorder,
             haul/internal/compare, haul/internal/hardlink, haul/internal/reuse, haul/internal/report, haul/internal/room,
             haul/internal/session, haul/internal/storage, haul/internal/host, haul/internal/transport, haul/internal/wire,
             haul/pipeline, haul/zerocopy, haul/negotiate, haul/fileset, haul/prefork, haul/internal/job, haul/internal/ranges,
             haul/internal/spill, haul/internal/filter, haul/internal/auth, haul/internal/async, haul/internal/retry,
             haul/internal/takeover]
          deny:
            - pkg: haul/
              desc: imports run one way; see the layers in .golangci.yml
        requests:
          list-mode: lax
          files:
            - "${config-path}/internal/remote/**"
            - "${config-path}/internal/sshlaunch/**"
            - "${config-path}/internal/ftp/**"
            - "${config-path}/internal/door/**"
            - "${config-path}/internal/worker/**"
            - "${config-path}/internal/config/**"
            - "!$test"
          allow:
            [haul/internal/remote, haul/internal/sshlaunch, haul/internal/ftp, haul/internal/door, haul/internal/worker,
             haul/internal/config, haul/internal/sets, haul/internal/shard, haul/internal/settle, haul/internal/sums,
             haul/internal/access, haul/internal/engine, haul/internal/overlap, haul/internal/recheck, haul/internal/listing,
             haul/internal/extras, haul/internal/reorder, haul/internal/session, haul/internal/storage, haul/internal/host,
             haul/internal/compare, haul/internal/hardlink, haul/internal/reuse, haul/internal/report, haul/internal/room,
             haul/internal/transport, haul/internal/wire, haul/pipeline, haul/zerocopy, haul/negotiate, haul/fileset,
             haul/prefork, haul/internal/job, haul/internal/ranges, haul/internal/spill, haul/internal/filter, haul/internal/auth,
             haul/internal/async, haul/internal/retry, haul/internal/takeover]
          deny:
            - pkg: haul/
              desc: imports run one way; see the layers in .golangci.yml
        publishers:
          list-mode: lax
          files:
            - "${config-path}/internal/sets/**"
            - "${config-path}/internal/shard/**"
            - "${config-path}/internal/settle/**"
            - "${config-path}/internal/sums/**"
            - "${config-path}/internal/access/**"
            - "!$test"
          allow:
            [haul/internal/sets, haul/internal/shard, haul/internal/settle, haul/internal/sums, haul/internal/access,
             haul/internal/engine, haul/internal/overlap, haul/internal/recheck, haul/internal/listing, haul/internal/extras,
             haul/internal/reorder, haul/internal/session, haul/internal/storage, haul/internal/host, haul/internal/transport,
             haul/internal/compare, haul/internal/hardlink, haul/internal/reuse, haul/internal/report, haul/internal/room,
             haul/internal/wire, haul/pipeline, haul/zerocopy, haul/negotiate, haul/fileset, haul/prefork, haul/internal/job,
             haul/internal/ranges, haul/internal/spill, haul/internal/filter, haul/internal/auth, haul/internal/async,
             haul/internal/retry, haul/internal/takeover]
          deny:
            - pkg: haul/
              desc: imports run one way; see the layers in .golangci.yml
        engine:
          list-mode: lax
          files:
            - "${config-path}/internal/engine/**"
            - "${config-path}/internal/overlap/**"
            - "${config-path}/internal/recheck/**"
            - "${config-path}/internal/listing/**"
            - "${config-path}/internal/extras/**"
            - "${config-path}/internal/reorder/**"
            - "${config-path}/internal/compare/**"
            - "${config-path}/internal/hardlink/**"
            - "${config-path}/internal/reuse/**"
            - "${config-path}/internal/report/**"
            - "${config-path}/internal/room/**"
            - "!$test"
          allow:
            [haul/internal/engine, haul/internal/overlap, haul/internal/recheck, haul/internal/listing, haul/internal/extras,
             haul/internal/reorder, haul/internal/session, haul/internal/storage, haul/internal/host, haul/internal/transport,
             haul/internal/compare, haul/internal/hardlink, haul/internal/reuse, haul/internal/report, haul/internal/room,
             haul/internal/wire, haul/pipeline, haul/zerocopy, haul/negotiate, haul/fileset, haul/prefork, haul/internal/job,
             haul/internal/ranges, haul/internal/spill, haul/internal/filter, haul/internal/auth, haul/internal/async,
             haul/internal/retry, haul/internal/takeover, haul/internal/lab]
          deny:
            - pkg: haul/
              desc: imports run one way; see the layers in .golangci.yml
        sessions-and-storage:
          list-mode: lax
          files:
            - "${config-path}/internal/session/**"
            - "${config-path}/internal/storage/**"
            - "${config-path}/internal/host/**"
            - "!$test"
          allow:
            [haul/internal/ftp/ftpwire,
             haul/internal/session, haul/internal/storage, haul/internal/host, haul/internal/transport, haul/internal/wire,
             haul/pipeline, haul/zerocopy, haul/negotiate, haul/fileset, haul/prefork, haul/internal/job, haul/internal/ranges,
             haul/internal/spill, haul/internal/filter, haul/internal/auth, haul/internal/async, haul/internal/retry,
             haul/internal/takeover, haul/internal/lab]
          deny:
            - pkg: haul/
              desc: imports run one way; see the layers in .golangci.yml
        links:
          list-mode: lax
          files:
            - "${config-path}/internal/transport/**"
            - "${config-path}/internal/wire/**"
            - "!$test"
          allow:
            [haul/internal/transport, haul/internal/wire, haul/pipeline, haul/zerocopy, haul/negotiate, haul/fileset,
             haul/prefork, haul/internal/job, haul/internal/ranges, haul/internal/spill, haul/internal/filter, haul/internal/auth,
             haul/internal/async, haul/internal/retry, haul/internal/takeover]
          deny:
            - pkg: haul/
              desc: imports run one way; see the layers in .golangci.yml
        mechanisms:
          list-mode: lax
          files:
            - "${config-path}/pipeline/**"
            - "${config-path}/zerocopy/**"
            - "${config-path}/negotiate/**"
            - "${config-path}/fileset/**"
            - "${config-path}/prefork/**"
            - "!$test"
          allow:
            [haul/pipeline, haul/zerocopy, haul/negotiate, haul/fileset, haul/prefork, haul/internal/job, haul/internal/ranges,
             haul/internal/spill, haul/internal/filter, haul/internal/auth, haul/internal/async, haul/internal/retry,
             haul/internal/takeover]
          deny:
            - pkg: haul/
              desc: imports run one way; see the layers in .golangci.yml
        leaves:
          list-mode: lax
          files:
            - "${config-path}/internal/job/**"
            - "${config-path}/internal/ranges/**"
            - "${config-path}/internal/spill/**"
            - "${config-path}/internal/filter/**"
            - "${config-path}/internal/auth/**"
            - "${config-path}/internal/async/**"
            - "${config-path}/internal/retry/**"
            - "${config-path}/internal/takeover/**"
            - "!$test"
          allow:
            [haul/internal/job, haul/internal/ranges, haul/internal/spill, haul/internal/filter, haul/internal/auth,
             haul/internal/async, haul/internal/retry, haul/internal/takeover]
          deny:
            - pkg: haul/
              desc: imports run one way; see the layers in .golangci.yml
        any-storage:
          list-mode: lax
          files:
            - "${config-path}/internal/engine/**"
            - "${config-path}/internal/overlap/**"
            - "${config-path}/internal/recheck/**"
            - "${config-path}/internal/listing/**"
            - "${config-path}/internal/extras/**"
            - "${config-path}/internal/reorder/**"
            - "${config-path}/internal/compare/**"
            - "${config-path}/internal/hardlink/**"
            - "${config-path}/internal/reuse/**"
            - "${config-path}/internal/report/**"
            - "${config-path}/internal/room/**"
            - "${config-path}/internal/sets/**"
            - "${config-path}/internal/shard/**"
            - "${config-path}/internal/settle/**"
            - "${config-path}/internal/run/**"
            - "!$test"
          deny:
            - pkg: haul/internal/storage/posix
              desc: this package works on any storage, through the interfaces of internal/storage
            - pkg: haul/internal/storage/ftp
              desc: this package works on any storage, through the interfaces of internal/storage
            - pkg: golang.org/x/sys/unix
              desc: this package works on any storage, through the interfaces of internal/storage
        engine-alone:
          list-mode: lax
          files:
            - "${config-path}/internal/engine/**"
            - "!$test"
          deny:
            - pkg: haul/fileset
              desc: the engine knows no sets; a Publisher does
        client:
          list-mode: lax
          files:
            - "${config-path}/client/**"
            - "!$test"
          deny:
            - pkg: haul/server
              desc: client and server never import each other
        server:
          list-mode: lax
          files:
            - "${config-path}/server/**"
            - "!$test"
          deny:
            - pkg: haul/client
              desc: client and server never import each other
        goftp:
          list-mode: lax
          files:
            - "!${config-path}/internal/ftp/ftpd/**"
            - "!$test"
          deny:
            - pkg: goftp.io/
              desc: only internal/ftp/ftpd imports goftp
        lab:
          list-mode: lax
          files:
            - "!${config-path}/internal/lab/**"
            - "!${config-path}/perf/bench/**"
            - "!${config-path}/internal/engine/enginetest/**"
            - "!${config-path}/internal/storage/storagetest/**"
            - "!$test"
          deny:
            - pkg: haul/internal/lab
              desc: only tests and perf/bench import the lab
  exclusions:
    rules:
      # errcheck can excuse a method only type by type.
      - linters: [errcheck]
        text: Error return value of `(.*\.)?Close` is not checked

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
