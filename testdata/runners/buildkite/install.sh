#!/bin/bash -e
# Lays out the agent as its Debian package does, with a repository to build.
mkdir -p /etc/buildkite-agent/hooks /srv/repo
cat >/etc/buildkite-agent/buildkite-agent.cfg <<'CONFIG'
# The path to check out to.
build-path="/home/runner/builds"
hooks-path="/etc/buildkite-agent/hooks"
plugins-path="/etc/buildkite-agent/plugins"
CONFIG
chown -R runner: /etc/buildkite-agent
cd /srv/repo
git init -q -b main
echo source >source
git add .
git -c user.name=test -c user.email=test@example.invalid commit -qm source
printf '[safe]\n\tdirectory = *\n' >/etc/gitconfig
