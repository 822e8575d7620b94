package preset

import (
	"regexp"
	"slices"

	"github.com/scrub/scrub/audit"
)

// githubResult reads the worker's log, which has the job's state after each step. No
// variable tells a hook that.
func githubResult(j *Job) audit.JobResult {
	const mostPages = 4
	worker, found := j.githubWorker()
	if !found {
		return unknown
	}
	pages := slices.DeleteFunc(matching(j.runner.Dir, "_diag/Worker_*.log"), func(page string) bool {
		return changed(page).Before(worker.started())
	})
	result := unknown
	for _, page := range pages[max(0, len(pages)-mostPages):] {
		text, err := j.readFile(page)
		if err != nil {
			return unknown
		}
		result = Worse(result, readWorkerLog(text))
	}
	return result
}

// readWorkerLog also takes the two things that change a job's state between steps.
func readWorkerLog(text []byte) audit.JobResult {
	entries := regexp.MustCompile(`(?m)^\[[^\]\n]* INFO (?:StepsRunner\] Current state: job state = '(.*)'` +
		`|BackgroundStepCoordinator\] Background steps reported result '(.*)' to caller\.` +
		`|Worker\] (Cancel)lation/Shutdown message received\.)$`)
	result := unknown
	for _, entry := range entries.FindAllSubmatch(text, -1) {
		switch state := string(entry[1]) + string(entry[2]); {
		case len(entry[3]) > 0:
			result = audit.JobCancelled
		case state == "": // no step has failed
			result = Worse(result, audit.JobSucceeded)
		default:
			result = Worse(result, githubTaskResult(state))
		}
	}
	return result
}

// githubVerdict reads the line that the listener prints once the worker has gone.
func githubVerdict() func(line string) audit.JobResult {
	completed := regexp.MustCompile(`^(?:\x1b\[[0-9;]*m)*[\d :-]+Z: Job .* completed with result: (\w+)$`)
	return func(line string) audit.JobResult {
		if found := completed.FindStringSubmatch(line); found != nil {
			return githubTaskResult(found[1])
		}
		return unknown
	}
}

func githubTaskResult(name string) audit.JobResult {
	switch name {
	case "Succeeded", "SucceededWithIssues":
		return audit.JobSucceeded
	case "Canceled", "Abandoned", "Skipped":
		return audit.JobCancelled
	}
	return audit.JobFailed
}
