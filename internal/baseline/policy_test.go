package baseline

import (
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/state/aspect"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/rules"
)

func keeping(home string, keeps ...rules.Keep) enrolment.Setup {
	for i := range keeps {
		keeps[i].Why = "a test"
	}
	site := enrolment.Site{User: &account.User{Name: "ci", UID: 7, Home: home}, Store: state.At(filepath.Join(home, "state"))}
	site.PolicyFile = site.Store.Path(state.PolicyName)
	return enrolment.Setup{Site: site, Policy: &rules.Policy{Mode: rules.Enforce, Restore: []string{"~"}, Keep: keeps}}
}

func TestEveryNewRecordHasItsPolicysReach(t *testing.T) {
	home := enrolment.Resolved(t.TempDir())
	setup := keeping(home, rules.Keep{Path: "~/a"}, rules.Keep{Unit: "a.service"})
	r, err := newRecording(setup, nil)
	if err != nil {
		t.Fatal(err)
	}
	want := &state.Reach{UID: 7, Keeps: []string{"unit a.service"}, Lasting: []string{home + "/a"}}
	if diff := cmp.Diff(want, r.record.Reach); diff != "" {
		t.Error(diff)
	}
	if r.record.Policy == "" || r.record.Policy != setup.Policy.Digest() || !r.record.LookedAt(aspect.Reach) {
		t.Errorf("the policy is %q, and it looked at %q", r.record.Policy, r.record.Looked)
	}
}

func TestAnAmendedPolicyAddsToWhatWasLeftOutAndForgetsNone(t *testing.T) {
	home := enrolment.Resolved(t.TempDir())
	dropped, same, added := home+"/dropped", home+"/same", home+"/added"
	r, err := newRecording(keeping(home, rules.Keep{Path: dropped}, rules.Keep{Path: same}), nil)
	if err != nil {
		t.Fatal(err)
	}
	r.record.Unrecorded, r.record.Reach.ServiceData = []string{dropped}, []string{"/srv/db"}
	before := r.record.Policy
	r.Setup = keeping(home, rules.Keep{Path: same}, rules.Keep{Path: added}, rules.Keep{Unit: "a.service"})
	want := &state.Reach{
		UID: 7, Keeps: []string{"unit a.service"}, ServiceData: []string{"/srv/db"},
		Lasting: []string{added, dropped, same}, Outdated: []string{added},
	}
	for range 2 { // a second accept changes nothing of it
		if err := r.amendPolicy([]string{added}); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, r.record.Reach) + cmp.Diff([]string{added, dropped}, r.record.Unrecorded); diff != "" {
			t.Error(diff)
		}
	}
	if r.record.Policy == before || r.record.Policy != r.Policy.Digest() {
		t.Errorf("the policy is %q, and was %q", r.record.Policy, before)
	}
}
