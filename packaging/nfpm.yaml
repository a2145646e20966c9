# The .deb and the .rpm. scripts/dist fills dist/work/haul and sets the variables.
name: haul
arch: ${GOARCH}
version: ${VERSION}
section: net
maintainer: The haul authors
license: Apache-2.0
description: |-
  bulk data mover for wide-area networks
  haul moves large data sets between sites at the speed of the link, encrypted
  and verified, over RDMA, TCP, UDP or QUIC. It also speaks FTP, FTPS and GridFTP.

contents:
  - { src: dist/work/haul/haul, dst: /usr/bin/haul }
  - { src: dist/work/haul/packaging/haul.service, dst: /usr/lib/systemd/system/haul.service }
  - { src: dist/work/haul/packaging/haul-jobs.service, dst: /usr/lib/systemd/user/haul-jobs.service }
  # It may come to hold the hashes of passwords.
  - { src: dist/work/haul/packaging/haul.toml, dst: /etc/haul/haul.toml, type: config|noreplace, file_info: { mode: 0600 } }
  - { dst: /etc/haul, type: dir }
  - { src: dist/work/haul/man/man1/*, dst: /usr/share/man/man1/ }
  - { src: dist/work/haul/completions/haul.bash, dst: /usr/share/bash-completion/completions/haul }
  - { src: dist/work/haul/completions/haul.fish, dst: /usr/share/fish/vendor_completions.d/haul.fish }
  - { src: dist/work/haul/completions/_haul, dst: /usr/share/zsh/vendor-completions/_haul, packager: deb }
  - { src: dist/work/haul/completions/_haul, dst: /usr/share/zsh/site-functions/_haul, packager: rpm }
  - { dst: /usr/share/doc/haul, type: dir }
  - { src: dist/work/haul/README.md, dst: /usr/share/doc/haul/README.md }
  - { src: dist/work/haul/CHANGELOG.md, dst: /usr/share/doc/haul/CHANGELOG.md }
  - { src: dist/work/haul/docs, dst: /usr/share/doc/haul/docs, type: tree }
  - { src: dist/work/haul/packaging, dst: /usr/share/doc/haul/packaging, type: tree }
  - { src: dist/work/haul/LICENSE, dst: /usr/share/doc/haul/LICENSE }
  - { src: dist/work/haul/NOTICES, dst: /usr/share/doc/haul/NOTICES }
  # Images that leave documentation out keep this name.
  - { src: dist/work/copyright, dst: /usr/share/doc/haul/copyright, packager: deb }

scripts:
  postinstall: packaging/reload-units
  preremove: packaging/stop-unit
  postremove: packaging/reload-units

overrides:
  deb:
    depends: [libc6]
    suggests: [ibverbs-providers, openssh-client]
  rpm:
    depends: [glibc]
    suggests: [libibverbs, openssh-clients]
