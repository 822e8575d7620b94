package e2e_test

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/sys/sh"
)

// modeRole says who can be root. Each has one box and one enrolment.
type modeRole struct {
	scrubAs, taskAs string
	state, policy   string
}

var modeRoles = map[string]modeRole{
	"nobody can be root":          {"root", "runner", "/var/lib/scrub/runner", runnerPolicy},
	"the task user is root":       {"root", "root", "/var/lib/scrub/root", "/etc/scrub/root.toml"},
	"scrub runs as the task user": {"runner", "runner", lifeOwnState, lifeOwnState + "/policy.toml"},
}

// modeCell is one way to run a task.
type modeCell struct {
	modeRole
	entry             string // run, exec, hook or serve
	freshBy           string // flag, policy, or nothing
	confined, observe bool
}

// modeCells puts those that observe last, since they leave their residue.
func modeCells(role modeRole) (cells []modeCell) {
	for _, observe := range []bool{false, true} {
		for _, freshBy := range []string{"nothing", "flag", "policy"} {
			for _, confined := range []bool{false, true} {
				for _, entry := range []string{"run", "exec", "hook", "serve"} {
					if entry != "hook" || freshBy != "flag" { // a hook has no flags
						cells = append(cells, modeCell{role, entry, freshBy, confined, observe})
					}
				}
			}
		}
	}
	return cells
}

func (c modeCell) String() string {
	return fmt.Sprintf("%s,fresh-by-%s,confined=%v,observe=%v", c.entry, c.freshBy, c.confined, c.observe)
}

// The rules of the manual.

// launched reports whether scrub starts the task. Only then can it give it a view, bounds or $SCRUB_OUTPUT.
func (c modeCell) launched() bool { return c.entry != "hook" }
func (c modeCell) inView() bool   { return c.freshBy != "nothing" && c.launched() }
func (c modeCell) refused() bool  { return c.inView() && c.observe }

// keepsOutputs is false where the next task could read them, unless nothing is removed anyway.
func (c modeCell) keepsOutputs() bool { return c.scrubAs != c.taskAs || c.observe }

// modeFacts is all that is judged of a cell that runs.
type modeFacts struct {
	User         string
	Confined     bool   // it had a network of its own
	Saw          string // the residue that it found as it began
	WroteMachine bool   // while it ran
	ResidueStays bool
	KeptSurvives bool
	OutputSaved  bool
	Warned       bool // that the policy asks for what a hook cannot give
	Receipt      modeReceipt
}

type modeReceipt struct {
	Command                  string
	Fresh, Confined, Observe bool
	Exit                     int // -1 for none
	Verdict                  audit.Verdict
	Outputs                  int
	Lacks                    string
}

const modeExit = 7

// expected derives the facts from the rules. left is what the task before has left.
func (c modeCell) expected(left string) modeFacts {
	confined := c.confined && c.launched()
	receipt := modeReceipt{Command: c.entry, Fresh: c.inView(), Confined: confined, Observe: c.observe, Exit: -1, Verdict: audit.Clean}
	if c.entry == "exec" || c.entry == "hook" {
		receipt.Command = "begin"
	}
	if c.launched() {
		receipt.Exit, receipt.Outputs = modeExit, 1
	}
	if c.observe {
		receipt.Verdict = audit.Dirty
	}
	return modeFacts{
		User: c.taskAs, Confined: confined, Saw: left, WroteMachine: !c.inView(), ResidueStays: c.observe, KeptSurvives: true,
		OutputSaved: c.launched() && c.keepsOutputs(), Warned: !c.launched() && (c.confined || c.freshBy == "policy"), Receipt: receipt,
	}
}

// policyText asks for confinement only where the entry has no flag for that.
func (c modeCell) policyText(enrolled string) string {
	if c.observe {
		enrolled = strings.Replace(enrolled, `= "enforce"`, `= "observe"`, 1)
	}
	required := c.confined && (c.entry == "hook" || c.entry == "serve")
	return fmt.Sprintf("%s\n[task]\nfresh = %v\n[confine]\nrequired = %v\n", enrolled, c.freshBy == "policy", required)
}

// modeTask writes its first argument everywhere, says what it has found, and waits for its input to end.
const modeTask = `cd /workspace; saw=$(cat residue 2> /dev/null || true)
echo $1 | tee residue kept/file ${SCRUB_OUTPUT:+$SCRUB_OUTPUT/file} > /dev/null
echo "task $(id -un) $(readlink /proc/self/ns/net) $saw"
cat; exit `

// script succeeds if each of scrub's commands gives the exit code that it should.
func (c modeCell) script() string {
	var fresh, confine string
	if c.freshBy == "flag" {
		fresh = " --fresh"
	}
	if c.confined {
		confine = " --confine"
	}
	task := fmt.Sprintf("sh -ec %s task %s", sh.Quote(fmt.Sprint(modeTask, modeExit)), c)
	itsOwnCode := fmt.Sprintf(" || code=$?; test $code = %d || exit $code", modeExit)
	switch {
	case c.entry == "run":
		return "scrub run" + fresh + confine + " -- " + task + itsOwnCode
	case c.entry == "serve":
		return "scrub serve --max-tasks 1" + fresh + " -- " + task
	case c.entry == "hook":
		if c.scrubAs != c.taskAs {
			task = "setpriv --reuid runner --regid runner --clear-groups " + task
		}
		return "export JOB_NAME=job BUILD_TAG=tag; scrub hook jenkins start; " + task + itsOwnCode + "; scrub hook jenkins end"
	case c.inView():
		return "scrub begin" + fresh + confine + "; scrub exec -- " + task + itsOwnCode + "; scrub end"
	case c.observe: // begin and end give the verdict, as --verify does
		return "scrub begin || test $? = 1; scrub exec" + confine + " -- " + task + itsOwnCode + "; not scrub end"
	}
	return "scrub begin; scrub exec" + confine + " -- " + task + itsOwnCode + "; scrub end"
}

func modeFile(path string) string {
	text, _ := os.ReadFile(path) // a missing file holds nothing
	return strings.TrimSpace(string(text))
}

func (r modeRole) runs() []string {
	runs, _ := filepath.Glob(r.state + "/runs/*") // the pattern is valid
	return runs
}

// perform starts no other process beside the cell's, which a scrub could take for residue.
func (c modeCell) perform(scrub *boxtest.Machine) (facts modeFacts, output string) {
	t := scrub.T
	cmd := scrub.Command(t.Context(), "exec 2>&1; "+c.script())
	input, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	said, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	output = c.attend(said, input, &facts)
	if err := cmd.Wait(); err != nil {
		t.Errorf("%v from\n%s\n%s", err, c.script(), output)
	}
	run := slices.Max(c.runs())
	facts.ResidueStays = modeFile("/workspace/residue") != ""
	facts.KeptSurvives = modeFile("/workspace/kept/file") == c.String()
	facts.OutputSaved = modeFile(run+"/outputs/file") == c.String()
	facts.Warned = strings.Contains(output, "a hook cannot give a job a view") || strings.Contains(output, "binds only what")
	facts.Receipt = modeReceiptOf(t, run)
	return facts, output
}

// attend looks at the machine while the task waits, and then lets it end.
func (c modeCell) attend(said io.Reader, input io.Closer, facts *modeFacts) (output string) {
	machines, _ := os.Readlink("/proc/self/ns/net") // without it, every task counts as confined
	for lines := bufio.NewScanner(said); lines.Scan(); {
		output += lines.Text() + "\n"
		if words := strings.Split(lines.Text(), " "); words[0] == "task" && len(words) == 4 {
			facts.User, facts.Confined, facts.Saw = words[1], words[2] != machines, words[3]
			facts.WroteMachine = modeFile("/workspace/residue") == c.String()
			input.Close()
		}
	}
	return output
}

func modeReceiptOf(t testing.TB, run string) modeReceipt {
	r := audit.Receipt{Exit: new(-1), Outputs: &audit.Outputs{}}
	if err := json.Unmarshal([]byte(modeFile(run+"/receipt.json")), &r); err != nil {
		t.Fatal(err)
	}
	return modeReceipt{
		Command: r.Command, Fresh: r.Fresh, Observe: r.Observe, Exit: *r.Exit, Verdict: audit.Verdict(r.Verdict), Outputs: r.Outputs.Files,
		Confined: r.Confined || len(r.Commands) == 1 && r.Commands[0].Confined,
		Lacks:    cmp.Or(strings.Join(r.Incomplete, "; "), r.CutOff, r.Outputs.Incomplete),
	}
}

func (c modeCell) checkRefusal(scrub *boxtest.Machine) {
	code := 2
	if c.entry == "run" {
		code = 125
	}
	files, runs := scrub.Files("/workspace"), c.runs()
	scrub.Exit(code, c.script(), "scrub: the policy only observes", `hint: set mode = "enforce"`)
	scrub.Same("the refusal", files, scrub.Files("/workspace"))
	if now := c.runs(); !slices.Equal(now, runs) {
		scrub.T.Errorf("the refusal has made the runs %v of %v", now, runs)
	}
}

func TestEveryCrossingOfTheModesKeepsTheRules(t *testing.T) {
	t.Parallel()
	for name, role := range modeRoles {
		t.Run(name, func(t *testing.T) {
			boxtest.Run(t, boxtest.Needs{Scrub: true, Root: role.scrubAs == "root"}, func(m *boxtest.Machine) {
				scrub := m
				if role.scrubAs != "root" {
					scrub = m.As(role.scrubAs)
				}
				scrub.Sh(fmt.Sprintf(`mkdir -p /workspace/kept ~%[1]s/agent; touch ~%[1]s/agent/agent.jar; chown -R %[1]s: /workspace ~%[1]s/agent
					scrub init --user %[1]s --workspace /workspace --preset jenkins --runner-dir ~%[1]s/agent --yes
					printf '[[keep]]\npath = "/workspace/kept/**"\nwhy = "test"\n' >> %[2]s; scrub baseline update --yes`, role.taskAs, role.policy))
				enrolled, left := modeFile(role.policy), ""
				for _, c := range modeCells(role) {
					t.Run(c.String(), func(t *testing.T) {
						scrub := *scrub
						scrub.T = t
						if err := os.WriteFile(role.policy, []byte(c.policyText(enrolled)), 0); err != nil {
							t.Fatal(err)
						}
						if c.refused() {
							c.checkRefusal(&scrub)
							return
						}
						want := c.expected(left)
						got, output := c.perform(&scrub)
						if got != want {
							t.Errorf("\n got %+v\nwant %+v\n%s", got, want, output)
						}
						if want.ResidueStays {
							left = c.String()
						}
					})
				}
				scrub.Sh("scrub log --check")
			})
		})
	}
}
