package container

import "strings"

// RepositoryOf drops a name's tag and digest.
func RepositoryOf(name string) string {
	name, _, _ = strings.Cut(name, "@")
	if colon := strings.LastIndex(name, ":"); colon > strings.LastIndex(name, "/") {
		return name[:colon]
	}
	return name
}

// WithTag adds the tag that a name implies.
func WithTag(name string) string {
	if _, sum, ok := strings.Cut(name, "@"); ok { // a tag beside a digest is not set
		return RepositoryOf(name) + "@" + sum
	}
	if strings.LastIndex(name, ":") > strings.LastIndex(name, "/") {
		return name
	}
	return name + ":latest"
}

// Means reports whether a name that a client gave, with its tag, may be one that the daemon lists.
// With short, the daemon chooses a registry for a name that has none.
func Means(given, listed string, short bool) bool {
	if short {
		return familiarTag(listed) == familiarTag(given) || strings.HasSuffix(listed, "/"+given)
	}
	return withoutHub(listed) == withoutHub(given)
}

func withoutHub(name string) string {
	name = strings.TrimPrefix(strings.TrimPrefix(name, "index.docker.io/"), "docker.io/")
	return strings.TrimPrefix(name, "library/")
}
