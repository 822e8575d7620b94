package namespace

import (
	"os"
	"strings"
)

// Objects names the IPC objects of the calling thread's namespace, given where its queues are mounted.
func Objects(queueFolder string) (names []string) {
	for _, kind := range [][2]string{{"shm", "shared memory"}, {"msg", "message queue"}, {"sem", "semaphore set"}} {
		table, _ := os.ReadFile("/proc/sysvipc/" + kind[0]) // a kernel may lack them
		_, rows, _ := strings.Cut(string(table), "\n")
		for row := range strings.Lines(rows) {
			names = append(names, "System V "+kind[1]+" "+strings.Fields(row)[1])
		}
	}
	queues, _ := os.ReadDir(queueFolder) // likewise
	for _, queue := range queues {
		names = append(names, "POSIX message queue "+queue.Name())
	}
	return names
}
