package scrub

import (
	"errors"
	"testing"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/preset"
	"github.com/scrub/scrub/rules"
)

func second[T any](_ T, err error) error { return err }

func TestAMachineThatIsOpenReadOnlyChangesNothing(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Root: true}, func(box *boxtest.Machine) {
		ctx, writer := t.Context(), enrolledInBox(t)
		if _, err := writer.Begin(ctx, BeginOptions{Task: Task{Job: "7"}}); err != nil {
			t.Fatal(err)
		}
		writer.Close()
		box.Sh(`printf '[reuse]\non_retire = ["touch", "/root/retired"]\n' >> /etc/scrub/runner.toml`)
		box.Task("touch left")
		readOnly := Options{ReadOnly: true}
		m, err := Open(readOnly)
		if err != nil {
			t.Fatal(err)
		}
		before, state := box.Snapshot(), box.Files("/var/lib/scrub")
		seen, err := m.Audit(ctx, AuditOptions{Full: true})
		if err != nil || len(seen.Findings) != 1 {
			t.Fatal(seen, err)
		}
		approve := func(*audit.Report) error { return nil }
		_, _, bootErr := Boot(ctx, readOnly)
		for name, err := range map[string]error{
			"Verify": second(m.Verify(ctx, VerifyOptions{})), "Leakcheck": second(m.Leakcheck(ctx, "")), "Apply": second(m.Apply(ctx, seen.Findings)),
			"Begin": second(m.Begin(ctx, BeginOptions{})), "End": second(m.End(ctx)), "Run": second(m.Run(ctx, RunOptions{Command: []string{"true"}})),
			"Begin again": second(m.Begin(ctx, BeginOptions{Task: Task{Job: "7"}, Holder: 1})),
			"Accept":      m.Accept(ctx, seen.Findings), "Keep": m.Keep(rules.Keep{Path: "/x", Why: "x"}), "Update": m.Update(ctx, approve),
			"MaintainFiles": second(m.MaintainFiles(ctx, approve, approve)), "Boot": bootErr,
			"Reinstate": second(m.Reinstate()), "Dismiss": second(m.Dismiss()),
			"Uninstall": Uninstall(ctx, readOnly, func(Removal) (bool, error) { return true, nil }),
		} {
			if !errors.Is(err, enrolment.ErrReadOnly) || Hint(err) == "" {
				t.Errorf("%s: %v", name, err)
			}
		}
		box.Same("the machine", before, box.Snapshot())
		box.Same("the state folder", state, box.Files("/var/lib/scrub"))
	})
}

func TestAProgramsScrubSparesTheIdleRunner(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true, Tools: []string{"sudo", "pgrep"}, Root: true}, func(box *boxtest.Machine) {
		box.Sh("/testdata/runners/sudo.sh")
		box.Task("/testdata/runners/github/install.sh /home/runner/actions-runner")
		box.Sh("scrub init --user runner --preset github-actions --yes")
		box.Task(`cd ~/actions-runner; mkfifo /tmp/jobs; setsid ./run.sh <> /tmp/jobs > /dev/null 2>&1 &
			until pgrep -f 'Runner[.]Listener run'; do sleep .01; done`)
		if runner, err := preset.Load("/var/lib/scrub/runner"); runner == nil {
			t.Fatal(err)
		}
		m, err := Open(Options{})
		if err != nil {
			t.Fatal(err)
		}
		defer m.Close()
		if report, err := m.Verify(t.Context(), VerifyOptions{}); err != nil || report.Verdict() != audit.Clean {
			t.Fatalf("%v: %+v", err, report)
		}
		box.Sh("pgrep -f 'Runner[.]Listener run'")
	})
}

func TestAProgramThatCannotBeRestartedIsNotRestarted(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Root: true}, func(*boxtest.Machine) {
		_, err := enrolledInBox(t).Run(t.Context(), RunOptions{Command: []string{"true"}, Confine: true})
		if Hint(err) != "call scrub.Stage first of all in main" {
			t.Error(err)
		}
	})
}
