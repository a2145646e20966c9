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
      # The order of the layers is checked by TestImportsRunOneWay in cmd/haul. These are the further rules.
      rules:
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
