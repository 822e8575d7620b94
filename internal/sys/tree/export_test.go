package tree

// ForgetStatx makes the package work as on a kernel without statx.
func ForgetStatx(forget bool) { withoutStatx.Store(forget) }
