package errand

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/sys/namespace"
	"github.com/scrub/scrub/internal/sys/spawn"
)

const stageName = "scrub-errand"

// The two sides speak gob, which unlike JSON can hold every name.
type request struct {
	Order
	User, Policy, State string
	Mounts              string // the caller's mount namespace, which the stage must not be in
}

type reply struct {
	Result
	Error, Cure string
}

func mountNamespace() string {
	name, _ := os.Readlink("/proc/self/ns/mnt") // without it, the stage refuses
	return name
}

func sendIntoView(ctx context.Context, e *enrolment.Enrolment, o Order) (Result, error) {
	undone := Result{Carried: o.Receipt.Carried, Shipped: o.Shipped}
	attr, err := namespace.Attributes(unix.CLONE_NEWNS, !e.User.IsCaller())
	if err != nil {
		return undone, fault.New(fault.Cure(err)+"; or run without --fresh", "cannot give the task a view of its own: %w", err)
	}
	var in, out, complaint bytes.Buffer
	if err := errors.Join(spawn.CheckStages(), gob.NewEncoder(&in).Encode(request{o, e.User.Name, e.PolicyFile, e.StateDir(), mountNamespace()})); err != nil {
		return undone, err
	}
	runtime.LockOSThread() // the parent-death signal goes by the thread
	defer runtime.UnlockOSThread()
	attr.Setsid, attr.Pdeathsig = true, syscall.SIGKILL
	cmd := exec.CommandContext(ctx, "/proc/self/exe")
	cmd.Args, cmd.Dir, cmd.Env, cmd.SysProcAttr = []string{stageName}, "/", []string{"HOME=" + os.Getenv("HOME")}, attr
	cmd.Stdin, cmd.Stdout, cmd.Stderr = &in, &out, &complaint
	var answer reply
	if failure := cmd.Run(); gob.NewDecoder(&out).Decode(&answer) != nil {
		first, _, _ := strings.Cut(complaint.String(), "\n")
		return undone, fmt.Errorf("the process that reads the task's view has failed (%w) %s", failure, first)
	}
	if answer.Carried == nil {
		answer.Carried = undone.Carried
	}
	if answer.Error != "" {
		return answer.Result, fault.New(answer.Cure, "%s", answer.Error)
	}
	return answer.Result, nil
}

// Main runs an errand if this process was started for one. It then returns true, and
// the caller must exit with the code.
func Main() (code int, handled bool) {
	if len(os.Args) != 1 || os.Args[0] != stageName {
		return 0, false
	}
	var asked request
	if gob.NewDecoder(os.Stdin).Decode(&asked) != nil || asked.Mounts == mountNamespace() {
		return 1, true
	}
	r := &runner{Order: asked.Order}
	var answer reply
	if err := r.inView(context.Background(), asked); err != nil {
		answer.Error, answer.Cure = err.Error(), fault.Cure(err)
	}
	if answer.Result = r.result; gob.NewEncoder(os.Stdout).Encode(answer) != nil {
		return 1, true
	}
	return 0, true
}

// inView reads all that it needs of the machine first, since the task may have changed
// what the view shows of that.
func (r *runner) inView(ctx context.Context, asked request) (err error) {
	r.result.Shipped = r.Shipped
	for _, token := range r.Tokens {
		redact.Conceal(token)
	}
	if r.e, err = enrolment.Open(enrolment.Options{User: asked.User, Policy: asked.Policy, State: asked.State, ReadOnly: true, Outline: !r.Diff}); err != nil {
		return err
	}
	if r.scope, err = r.e.Scope(); err != nil {
		return err
	}
	sources, err := source.All(r.e, source.Tasks{})
	if err != nil {
		return err
	}
	plan, err := layer.Load(r.View)
	if err != nil {
		return err
	}
	view, err := plan.MountForScrub(r.e.StateDir())
	if err != nil {
		return err
	}
	if r.Spend {
		return r.spend(ctx, sources.InView(plan, view, r.scope))
	}
	return r.moveFiles(ctx)
}

// TryView mounts a view once, so that a machine that cannot says so before a task is opened.
func TryView(e *enrolment.Enrolment, plan *layer.Plan) error {
	_, err := sendIntoView(context.Background(), e, Order{View: plan.Folder})
	return err
}
