package secrets

import (
	"bytes"
	"path"
	"slices"
	"strings"
)

// role is what a file is for. Only a role that a file shows can lower the confidence
// of a match in it: no folder does, and whatever is not recognised counts as a config.
type role string

const (
	settings   role = "" // a config, a history, a log, an environment or anything unknown
	sourceCode role = "source"
	prose      role = "prose"
	compiled   role = "compiled"
	unnamed    role = "unnamed" // an object of git's, which may be a file of any role
)

// Shell scripts and Terraform's files are left out, since they are where jobs put their settings.
var sourceEndings = strings.Fields(`.go .py .pyi .pyx .js .cjs .mjs .jsx .ts .cts .mts .tsx .vue .svelte .map .c .h .cc .cpp .cxx .hpp .hh .m .mm .s
	.rs .java .kt .scala .cs .fs .swift .dart .rb .rbs .php .pl .pm .t .lua .r .jl .ex .exs .erl .hs .ml .clj .el .vim .zig .proto`)

var proseEndings = strings.Fields(`.md .mdx .markdown .rst .adoc .rdoc .pod .texi .tex .html .htm`)

var proseNames = strings.Fields(`readme readme.txt changelog changelog.txt changes changes.txt news pkg-info`)

func roleByName(name string) role {
	name = strings.ToLower(name)
	base, ending := path.Base(name), path.Ext(name)
	switch {
	case slices.Contains(sourceEndings, ending) && !holdsSettings(base):
		return sourceCode
	case slices.Contains(proseEndings, ending) && !agentsNotes(name), slices.Contains(proseNames, base):
		return prose
	case strings.HasSuffix(name, ".dist-info/metadata"), len(ending) == 2 && strings.HasSuffix(path.Dir(name), "/man"+ending[1:]):
		return prose
	}
	return settings
}

// holdsSettings reports whether a source file is, by custom, one machine's config.
func holdsSettings(base string) bool {
	return base == "wp-config.php" || base == "local_settings.py" || strings.Contains(base, ".local.") || strings.HasPrefix(base, ".env")
}

// agentsNotes reports whether a document is what an agent remembers, which is a history.
func agentsNotes(name string) bool {
	base := path.Base(name)
	return strings.HasPrefix(base, ".") || slices.Contains([]string{"claude.md", "claude.local.md", "agents.md", "gemini.md", "qwen.md", "memory.md"}, base) ||
		slices.ContainsFunc([]string{"/memory/", "/memories/", "/memory-bank/", "/agent-memory/", "/.specstory/"}, func(folder string) bool { return strings.Contains("/"+name, folder) })
}

var (
	interpreted = lazily(`^#![ \w/.-]{0,64}\b(?:python|node|ruby|perl|php)`)
	// A test script runs commands on the files that follow it, in Go's txtar format.
	scriptFile    = lazily(`(?m)^-- \S+ --$`)
	scriptCommand = lazily(`(?m)^(?:! )?(?:exec|go|stdout|stderr|cmp) `)
)

// roleByContent corrects the role that a name gave, by the start of the content.
func roleByContent(text []byte, byName role) role {
	const elfType, elfCore = 16, 4
	head := text[:min(len(text), headSize)]
	switch {
	case bytes.HasPrefix(head, []byte("\x7fELF")) && len(head) > elfType+1:
		if head[elfType]|head[elfType+1] == elfCore {
			return settings // it holds a process's environment
		}
		return compiled
	case len(head) > 16 && string(head[2:4]) == "\r\n" && head[5]|head[6]|head[7] == 0: // Python's bytecode
		return compiled
	case bytes.HasPrefix(head, []byte("\xca\xfe\xba\xbe")), bytes.HasPrefix(head, []byte("\x00asm")), bytes.HasPrefix(head, []byte("go object ")):
		return compiled
	case bytes.HasPrefix(head, []byte("#!")) && interpreted().Match(head):
		return sourceCode
	case bytes.HasPrefix(head, []byte("#!")), bytes.IndexByte(head, 0) >= 0 && byName != unnamed: // a delta has NULs among its text
		return settings
	}
	return byName
}

// isTestScript is asked only of a text that has a match, since it reads all of it.
func isTestScript(text []byte) bool {
	const longest = 64 << 10
	return len(text) < longest && bytes.Contains(text, []byte("\n-- ")) && scriptFile().Match(text) && scriptCommand().Match(text)
}
