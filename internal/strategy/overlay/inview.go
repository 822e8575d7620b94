package overlay

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/filework"
	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/reset"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/strategy"
	"github.com/scrub/scrub/internal/sys/namespace"
	"github.com/scrub/scrub/internal/sys/stage"
	"github.com/scrub/scrub/internal/sys/step"
	"github.com/scrub/scrub/internal/taskinit"
	"github.com/scrub/scrub/internal/warm"
	"github.com/scrub/scrub/rules"
)

// What must be done with a view mounted is done by a process of its own, in a new mount namespace.
var inView = stage.Define("scrub-inview", serveRequest)

// request is for that process. The zero value only mounts the view.
type request struct {
	Work filework.Order
	Read *readOrder
	// CheckWarm names a run, whose warm folders hold caches to check.
	CheckWarm string

	View, User, Policy, State string
	Texts                     []rules.File
	Mounts                    string // the caller's mount namespace, which the stage must not be in
	Beside                    bool   // the task's init starts it, so that it shares the commands' overlays
}

// reply says what was done, even with an error.
type reply struct {
	Work        filework.Result
	Read        reading
	Error, Cure string
	Mounted     bool // the Error is layer.ErrMounted
}

func mountNamespace() string {
	name, _ := os.Readlink("/proc/self/ns/mnt") // without it, the stage refuses
	return name
}

func (v *view) send(ctx context.Context, asked request) (answer reply, err error) {
	if err := stage.Check(); err != nil {
		return answer, err
	}
	asked.View, asked.Mounts = v.plan.Folder, mountNamespace()
	asked.User, asked.Policy, asked.State = v.User.Name, v.PolicyFile, v.StateDir()
	asked.Texts = v.Texts
	var out, complaint bytes.Buffer
	cmd := exec.CommandContext(ctx, stage.Program)
	cmd.Env, cmd.Stdout, cmd.Stderr = []string{"HOME=" + os.Getenv("HOME")}, &out, &complaint
	init := taskinit.Init{Folder: v.plan.Folder, View: true}
	asked.Beside = asked.Read == nil && asked.CheckWarm == "" && init.Runs()
	order, err := inView.Prepare(cmd, asked)
	if err != nil {
		return answer, err
	}
	defer order.Close()
	if !asked.Beside {
		cmd.SysProcAttr, err = namespace.Attributes(unix.CLONE_NEWNS, !v.User.IsCaller())
	}
	if err != nil {
		return answer, layer.Refusal(err)
	}
	failure := step.Do(func() error {
		if asked.Beside {
			return init.Run(ctx, cmd)
		}
		return runAlone(cmd)
	})
	if err := gob.NewDecoder(&out).Decode(&answer); err != nil {
		first, _, _ := strings.Cut(complaint.String(), "\n")
		return reply{}, fmt.Errorf("the process that reads the task's view has failed (%w) %s", failure, first)
	}
	switch {
	case answer.Mounted:
		return answer, layer.ErrMounted
	case answer.Error != "":
		return answer, fault.New(answer.Cure, "%s", answer.Error)
	}
	return answer, nil
}

func runAlone(cmd *exec.Cmd) error {
	runtime.LockOSThread() // the parent-death signal goes by the thread
	defer runtime.UnlockOSThread()
	cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Pdeathsig = true, syscall.SIGKILL
	return cmd.Run()
}

func serveRequest(asked request) int {
	if asked.Mounts == mountNamespace() {
		return 1
	}
	var answer reply
	if err := answer.fill(context.Background(), asked); err != nil {
		answer.Error, answer.Cure, answer.Mounted = err.Error(), fault.Cure(err), errors.Is(err, layer.ErrMounted)
	}
	if err := gob.NewEncoder(os.Stdout).Encode(answer); err != nil {
		return 1
	}
	return 0
}

// fill reads all that it needs of the machine first, since the task may have changed what
// the view shows of that.
func (answer *reply) fill(ctx context.Context, asked request) error {
	asked.Work.Needles.Conceal()
	e, err := enrolment.Open(enrolment.Options{
		User: asked.User, Policy: asked.Policy, State: asked.State, Texts: asked.Texts, ReadOnly: true, Outline: true,
	})
	if err != nil {
		return err
	}
	plan, err := layer.Load(asked.View)
	if err != nil {
		return err
	}
	e = keeping(e, plan)
	now, err := e.Scope()
	if err != nil {
		return err
	}
	var sources *source.Set
	if asked.Read != nil || asked.CheckWarm != "" {
		sources, err = source.All(e, source.Tasks{})
	}
	if err != nil {
		return err
	}
	if len(asked.Work.Restore) == 0 {
		plan = plan.WithoutKeptWindows()
	}
	mounted, err := plan.MountForScrub(asked.Beside, e.StateDir())
	if err == nil && plan.OfSystem() { // its programs, such as getent, may be the task's
		err = namespace.SetFlags("/", unix.AT_RECURSIVE, unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NOEXEC})
	}
	if err != nil {
		return layer.Refusal(err)
	}
	if asked.CheckWarm != "" {
		answer.Read.Findings, err = strategy.CheckWarmCaches(ctx, reset.Surveyor{Enrolment: e, Sources: sources}, warm.Resume(e, asked.CheckWarm))
		return err
	}
	if asked.Read == nil {
		answer.Work, err = filework.Do(ctx, e, now, asked.Work, mounted.Layers...)
		return err
	}
	surveyor := reset.Surveyor{Enrolment: e, Sources: sources.InView(mounted.Layers, plan.MountPoints(), now)}
	r := reader{surveyor, *asked.Read, now, plan, mounted.Layers, &answer.Read}
	return r.read(ctx)
}

// keeping returns the enrolment with all that was kept as a view was made, whether or not
// the policy still says so.
func keeping(e *enrolment.Enrolment, plan *layer.Plan) *enrolment.Enrolment {
	now, _ := e.Scope() // without the mounts, a glob is only kept twice
	present := lastingOf(e, now).kept
	var lapsed scope.Job
	for _, glob := range plan.Keep {
		if !slices.Contains(present, glob) {
			lapsed.Live = append(lapsed.Live, rules.Keep{Path: glob, Why: "the policy kept it when the task began"})
		}
	}
	return e.Sparing(lapsed)
}
