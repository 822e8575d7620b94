# Read by dist.sh, from the folder in which it has laid out one architecture.
name: runner-scrub
arch: ${ARCH}
version: ${VERSION}
version_schema: none
section: admin
priority: optional
maintainer: The scrub authors <scrub@example.invalid>
homepage: https://github.com/scrub/scrub
license: MIT
description: |
  reset a reused CI runner or agent sandbox, and prove it
  scrub records a clean Linux machine, puts it back to that baseline between
  tasks, and checks that nothing of one task is left for the next.
# Debian's scrub overwrites disks. Both install /usr/bin/scrub.
conflicts: [scrub]
recommends: [sudo]
contents:
  - src: usr
    dst: /usr
    type: tree
