package container

import (
	"slices"
	"strings"

	"github.com/moby/moby/api/types/image"

	"github.com/scrub/scrub/internal/surface"
)

// addImages lists each image after its tags and its children.
func (a *appraisal) addImages(all []image.Summary) {
	parents, depth := map[string]string{}, map[string]int{}
	for _, m := range all {
		parents[m.ID] = imageID(m.ParentID)
	}
	for _, m := range all {
		for id := m.ID; parents[id] != "" && depth[m.ID] < len(all); id = parents[id] {
			depth[m.ID]++
		}
	}
	slices.SortStableFunc(all, func(x, y image.Summary) int { return depth[y.ID] - depth[x.ID] })
	for _, m := range all {
		item := surface.Item{ID: "image " + m.ID, Name: "image " + shortID(m.ID), Needed: true}
		var aliases []string
		for _, tag := range slices.DeleteFunc(m.RepoTags, func(tag string) bool { return tag == "<none>:<none>" }) {
			names := []string{"image " + tag, "image " + familiarTag(tag)}
			// An added image that is in use cannot lose its last tag. A moved tag is put back.
			if !a.baseline[item.ID] && !a.baseline["tag "+tag] {
				a.needed["tag "+tag] = a.needed[item.ID]
			}
			a.add(surface.Item{ID: "tag " + tag, Name: "tag " + familiarTag(tag), Value: m.ID, Needed: true, Detail: "names image " + shortID(m.ID)}, false, names...)
			item.Detail, aliases = "tagged "+familiarTag(tag), append(aliases, names...)
		}
		if a.add(item, false, aliases...) {
			a.needed["image "+parents[m.ID]] = "a layer of " + item.Name + ", which stays"
		}
	}
}

// familiarTag drops what Podman puts before the names that people use.
func familiarTag(tag string) string {
	for _, prefix := range []string{"docker.io/library/", "docker.io/", "localhost/"} {
		tag = strings.TrimPrefix(tag, prefix)
	}
	return tag
}

// imageID adds the prefix that Podman leaves out in some of its answers.
func imageID(id string) string {
	if id == "" || strings.Contains(id, ":") {
		return id
	}
	return "sha256:" + id
}

func shortID(id string) string {
	id = strings.TrimPrefix(id, "sha256:")
	return id[:min(12, len(id))]
}
