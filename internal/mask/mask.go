// Package mask lets package audit mask reports without linking the rules for secrets.
package mask

// Names masks the secrets in texts, in place. Package redact sets it, and every package
// that can make a report links that one. Any other program has only reports that it
// has read, which were masked when they were written.
var Names = func(...*string) {}
