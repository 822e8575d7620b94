# The guide's page for CI runners, as it is written. That page's user is called runner, and so this check is.

first_boot() {
	local unit=scrub-serve-$user.service
	as "/testdata/runners/github/install.sh ~/actions-runner"
	feed_jobs_to "$unit"
	/testdata/guide/follow /testdata/docs/ci-runners.md
	send "test -d ~/tools && touch ~/left && echo $(marker first)"
	send "test ! -e ~/left && echo $(marker second)"
	await grep -q "^$(marker second)" "/root/$user.log"
	grep -q "^$(marker first)" "/root/$user.log"
}
