#!/bin/bash -e
# install.sh DIR lays out a registered runner that has run a job before.
mkdir -p "$1"/{bin,externals/node20,_diag,_work/_tool/go,_work/old/old}
cd "$1"
cp /testdata/runners/github/Runner.* bin/
cp /testdata/runners/github/{run.sh,service} .
printf '\357\273\277{"agentName": "%s", "gitHubUrl": "https://github.example/acme", "workFolder": "_work"}\r\n' "$USER" >.runner
echo '{"scheme": "OAuth"}' >.credentials
echo LANG=C.UTF-8 >.env
echo /usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin >.path
echo '# Run with sudo.' >svc.sh
echo 1.26 >_work/_tool/go/version
echo "left-by-$USER" | tee _work/old/old/file >_diag/Worker_20200101-000000-utc.log
