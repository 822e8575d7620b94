package watch

import (
	"encoding/binary"
	"strings"

	"golang.org/x/sys/unix"
)

// handle is a filesystem's id followed by a struct file_handle, as fanotify
// reports them: 8 bytes, the handle's length and type in 4 each, and its bytes.
type handle string

const handleHeader = 16

// place is a name in a folder. The name "." is the folder itself.
type place struct {
	folder handle
	name   string
}

// notice is one of fanotify's events.
type notice struct {
	mask     uint64
	pid      int
	at, from place
	target   handle
}

// parseNotices appends the events in one read. Their strings share data's memory.
func parseNotices(notices []notice, data string) []notice {
	const metadataSize, infoHeader = 24, 4
	u16 := func(s string) int { return int(binary.NativeEndian.Uint16([]byte(s[:2]))) }
	u32 := func(s string) int { return int(binary.NativeEndian.Uint32([]byte(s[:4]))) }
	for len(data) >= metadataSize {
		size := u32(data)
		if size < metadataSize || size > len(data) {
			break
		}
		n := notice{mask: binary.NativeEndian.Uint64([]byte(data[8:16])), pid: u32(data[20:])}
		for info := data[metadataSize:size]; len(info) >= infoHeader+handleHeader; {
			length, end := u16(info[2:]), infoHeader+handleHeader+u32(info[infoHeader+8:])
			if length < end || length > len(info) {
				break
			}
			h := handle(info[infoHeader:end])
			name, _, _ := strings.Cut(info[end:length], "\x00")
			switch info[0] {
			case unix.FAN_EVENT_INFO_TYPE_DFID_NAME, unix.FAN_EVENT_INFO_TYPE_NEW_DFID_NAME:
				n.at = place{h, name}
			case unix.FAN_EVENT_INFO_TYPE_OLD_DFID_NAME:
				n.from = place{h, name}
			case unix.FAN_EVENT_INFO_TYPE_FID:
				n.target = h
			}
			info = info[length:]
		}
		notices, data = append(notices, n), data[size:]
	}
	return notices
}
