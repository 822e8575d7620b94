// Package scrub puts a reused Linux machine back to its baseline between tasks,
// and proves that nothing carried over.
//
// [Propose] and [Proposal.Enrol] record a clean machine. [Open] returns the
// [Machine] of an enrolment. Its [Machine.Audit] looks, and its [Machine.Verify]
// wipes and proves. Around a task, use [Machine.Run], or [Machine.Begin] and
// [Machine.End].
//
// # Safety
//
// A Machine deletes files and ends processes, as far as its policy says. It spares
// an enrolled CI runner that is waiting for a job. Opened with ReadOnly, it changes
// nothing. A report's findings have their true names, which a task may have made
// from a secret; a report that is marshalled, or written by [WriteReport], is masked.
//
// Most errors name their cure, which [Hint] returns.
package scrub
